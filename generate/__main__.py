from generate import write_files

for name in write_files():
    print(f"Wrote {name}")
