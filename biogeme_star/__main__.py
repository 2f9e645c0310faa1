"""``biogeme-star script.py [args]``: run a Biogeme script with STAR for every estimation."""

import argparse
import runpy
import sys
from importlib import import_module
from pathlib import Path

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


def _enable_when_needed() -> None:
    # The package was imported without its content, so as not to start JAX.
    if not hasattr(sys.modules['biogeme_star'], 'enable'):
        del sys.modules['biogeme_star']
    register_post_import_hook(lambda package: package.enable(), 'biogeme_star')
    for name in _TRIGGERS:
        register_post_import_hook(lambda _: import_module('biogeme_star'), name)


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
    _enable_when_needed()
    runpy.run_path(str(script), run_name='__main__')


if __name__ == '__main__':
    main()
