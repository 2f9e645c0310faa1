"""``biogeme-star [options] script.py [args]``: run a Biogeme script with STAR throughout."""

import argparse
import runpy
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from wrapt import register_post_import_hook

# Biogeme itself, and the modules that start worker processes, which must inherit the setting.
_TRIGGERS = (
    'biogeme',
    'joblib.externals.loky.backend.popen_loky_posix',
    'joblib.externals.loky.backend.popen_loky_win32',
    'multiprocessing.popen_forkserver',
    'multiprocessing.popen_spawn_posix',
    'multiprocessing.popen_spawn_win32',
)
# Those of StarNewton, which cannot be imported without starting JAX.
_OPTIONS = [
    'integration',
    'schedule',
    'evaluator',
    'curvature',
    'seed',
    'initial_width',
    'weights',
    'starts',
    'cluster',
]


def _value(option: str, text: str) -> object:
    for number in (int, float) if option != 'cluster' else ():
        with suppress(ValueError):
            return number(text)
    return text


def _enable_when_needed(options: dict[str, Any]) -> None:
    # The package was imported without its content, so as not to start JAX.
    if not hasattr(sys.modules['biogeme_star'], 'enable'):
        del sys.modules['biogeme_star']
    register_post_import_hook(lambda star: star.enable(star.StarNewton(**options)), 'biogeme_star')
    for name in _TRIGGERS:
        register_post_import_hook(lambda _: import_module('biogeme_star'), name)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog='biogeme-star',
        description='Run a Biogeme script, unchanged, with STAR for every estimation in it.',
    )
    for option in _OPTIONS:
        parser.add_argument(f'--{option.replace("_", "-")}', help=f"StarNewton's {option}=")
    parser.add_argument('script', help='the Python file to run')
    # Whatever follows the script is the script's, even --help.
    parser.add_argument('arguments', nargs=argparse.REMAINDER, help="the script's own arguments")
    given = vars(parser.parse_args())
    if not (script := Path(given['script'])).is_file():
        parser.error(f'there is no file {script}')
    sys.argv = sys.argv[sys.argv.index(given['script']) :]
    sys.path[0] = str(script.resolve().parent)
    _enable_when_needed({name: _value(name, given[name]) for name in _OPTIONS if given[name]})
    runpy.run_path(str(script), run_name='__main__')


if __name__ == '__main__':
    main()
