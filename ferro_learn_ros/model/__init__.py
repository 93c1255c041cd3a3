"""One CasADi description of any dynamics, and the means to run it fast."""
