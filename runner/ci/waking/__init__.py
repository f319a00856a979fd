"""Wake parked runs, take up those whose job was lost, and report their end."""
