"""The manual's Python samples run, and its links lead somewhere."""

import logging
import re

import pytest
from helpers import ROOT, ran_star

PAGES = [ROOT / 'README.md', *sorted((ROOT / 'docs').glob('*.md'))]


def samples(page):
    return re.findall(r'```python\n(.*?)```', page.read_text(encoding='utf-8'), re.DOTALL)


@pytest.mark.parametrize('page', list(filter(samples, PAGES)), ids=lambda page: page.name)
def test_samples_run(page, monkeypatch):
    logger = logging.getLogger('biogeme')
    monkeypatch.setattr(logger, 'handlers', [])
    monkeypatch.setattr(logger, 'level', logger.level)
    namespace = {}
    for sample in samples(ROOT / 'docs' / 'getting-started.md')[:1] + samples(page):
        exec(sample, namespace)
    assert ran_star(namespace['results'])
    assert namespace['results'].algorithm_has_converged


@pytest.mark.parametrize('page', PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r'\]\(([^):#]+)#?([\w-]*)\)', page.read_text(encoding='utf-8')):
        target = page.parent / path
        assert target.exists(), path
        if anchor:
            headings = re.findall(r'^#+ (.*)', target.read_text(encoding='utf-8'), re.MULTILINE)
            assert anchor in [heading.lower().replace(' ', '-') for heading in headings]
