"""Problems written as Pyomo models, and the edits that change them."""
