run: baton ci hello
