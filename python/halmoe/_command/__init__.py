"""Without a command, `halmoe` describes this installation and checks its answers."""

import argparse
import sys

import halmoe
from halmoe._command import chat, check, llama_cpp, serve

_COMMANDS = {"chat": chat, "serve": serve, "llama-cpp": llama_cpp}


def main() -> None:
    parser = argparse.ArgumentParser(prog="halmoe", description=__doc__)
    parser.add_argument("--version", action="version", version=f"halmoe {halmoe.__version__}")
    commands = parser.add_subparsers(dest="command")
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.HELP, description=module.HELP))
    arguments = parser.parse_args()
    if arguments.command is None:
        return check.run()
    try:
        _COMMANDS[arguments.command].run(arguments)
    except ImportError as error:
        extra = "serve" if arguments.command == "serve" else "transformers"
        sys.exit(f"halmoe {arguments.command}: {error}. It needs halmoe's `{extra}` extra.")
    except (OSError, ValueError) as error:
        sys.exit(f"halmoe {arguments.command}: {error}")
