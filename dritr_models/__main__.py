from dritr_models.cli import main

main(prog_name="dritr")
