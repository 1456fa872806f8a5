"""`python -m halmoe` is the command `halmoe`."""

from halmoe._command import main

if __name__ == "__main__":
    main()
