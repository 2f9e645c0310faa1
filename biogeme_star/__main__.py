"""``biogeme-star script.py [args]``: run a Biogeme script with STAR for every estimation."""

import argparse
import runpy
import sys
from pathlib import Path

from biogeme_star import enable


def main() -> None:
    parser = argparse.ArgumentParser(
        prog='biogeme-star',
        description='Run a Biogeme script, unchanged, with STAR for every estimation in it.',
    )
    parser.add_argument('script', help='the Python file to run')
    parser.add_argument('arguments', nargs='*', default=[], help="the script's own arguments")
    # Whatever follows the script is the script's, even --help.
    script = Path(parser.parse_args(sys.argv[1:2]).script)
    if not script.is_file():
        parser.error(f'there is no file {script}')
    sys.argv = sys.argv[1:]
    sys.path[0] = str(script.resolve().parent)
    enable()
    runpy.run_path(str(script), run_name='__main__')


if __name__ == '__main__':
    main()
