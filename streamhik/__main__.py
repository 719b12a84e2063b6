"""`python -m streamhik`."""

from streamhik.cli.main import main

if __name__ == "__main__":
    main()
