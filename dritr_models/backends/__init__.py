"""From a Pyomo model to a checked answer: HiGHS, SCIP and the rest."""
