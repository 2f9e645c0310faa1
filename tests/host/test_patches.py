"""The table lists every patch, and with STAR off Biogeme behaves as it does alone."""

import subprocess
import sys
from pathlib import Path

import pytest
from biogeme.exceptions import BiogemeError
from biogeme.sampling_of_alternatives import ChoiceSetsGeneration
from builders import catalog_model, logit_model
from cases.families import trips
from cases.shops import shops
from helpers import BIOGEME_VERSION, ROOT, star

import biogeme_star
from biogeme_star.host import patches
from biogeme_star.host.read import notes

pytestmark = pytest.mark.versions

SCRIPT = """
import importlib.util, inspect, multiprocessing.spawn, sys, joblib
import biogeme.assisted, biogeme.sampling_of_alternatives
import biogeme.mdcev
if importlib.util.find_spec('biogeme.monte_carlo_diagnostic'):
    import biogeme.monte_carlo_diagnostic
roots = 'biogeme', 'biogeme_optimization', 'multiprocessing', 'joblib', 'jax', 'pandas', 'numpy'
modules = [module for name, module in sys.modules.items() if name.split('.')[0] in roots]
owners = modules + [x for module in modules for x in vars(module).values() if inspect.isclass(x)]

def members():
    return {(id(owner), name): x for owner in owners for name, x in vars(owner).items()}

def changed(before):
    return sorted(key[1] for key, x in members().items() if before.get(key) is not x
                  and (inspect.isroutine(x) or isinstance(x, property)))

before = members()
import biogeme_star
print(*changed(before))
before = members()
biogeme_star.enable()
print(*changed(before))
"""


def test_the_table_has_every_patch_and_only_enable_reaches_beyond_biogeme():
    printed = subprocess.check_output([sys.executable, '-c', SCRIPT], text=True).splitlines()
    applied = {(x.owner, x.name) for x in patches.AT_IMPORT if x.since <= BIOGEME_VERSION.micro}
    assert printed[-2].split() == sorted(name for _, name in applied)
    assert printed[-1].split() == [patch.name for patch in patches.AT_ENABLE]
    assert all(owner.startswith('biogeme.') for owner, _ in applied)


def test_the_architecture_page_shows_the_table():
    page = (ROOT / 'docs' / 'architecture.md').read_text(encoding='utf-8')
    for patch in (*patches.AT_IMPORT, *patches.AT_ENABLE):
        assert f'{patch.name}`' in page.partition('## Patches')[2]


def test_biogeme_copies_even_a_huge_table_unless_star_is_enabled(monkeypatch, calls):
    monkeypatch.setattr(notes, '_TOO_MANY_CELLS_TO_COPY', 0)
    copies = calls(type(trips(5)), 'reset_index')
    logit_model()
    assert len(copies) == 1
    biogeme_star.enable()
    try:
        logit_model()
    finally:
        biogeme_star.disable()
    assert len(copies) == 1


def test_unselected_betas_are_filled_in_only_for_a_catalog_that_star_has_read():
    values = star(read := catalog_model()).get_beta_values()
    assert len(logit_model(formula=read.log_like).simulate(values)) == 1000
    with pytest.raises(BiogemeError, match=r'b_senior|b_log'):
        catalog_model().simulate(values)


def test_a_faulty_toml_file_that_biogeme_would_not_read_does_no_harm(calls):
    (context, _), rows = shops('logit', people=3), calls(ChoiceSetsGeneration, 'process_row')
    Path('biogeme.toml').write_text('[Estimation\n')
    ChoiceSetsGeneration(context).sample_and_merge()
    Path('biogeme.toml').write_text('[Estimation]\noptimization_algorithm = "star_newton"\n')
    ChoiceSetsGeneration(context).sample_and_merge()
    assert len(rows) == 3
