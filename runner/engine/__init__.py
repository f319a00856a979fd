"""The rules of a run. Pure: no clock, file, process or network."""
