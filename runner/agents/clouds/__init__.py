"""Cloud logins: the variables, files and hosts that each one uses. Every agent shares these."""
