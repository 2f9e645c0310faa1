"""Biogeme's ``sample_and_merge`` for all the individuals at once: same columns, file and law."""

import logging
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from biogeme.database import Database
from biogeme.expressions import Beta
from biogeme.sampling_of_alternatives import ChoiceSetsGeneration
from biogeme.sampling_of_alternatives.sampling_context import LOG_PROBA_COL, MEV_PREFIX, MEV_WEIGHT
from pandas.io.common import get_handle

from biogeme_star import graph
from biogeme_star.arrays import Floats, Integers
from biogeme_star.data.audit.cells import list_codes
from biogeme_star.data.table import Table
from biogeme_star.draws.alternatives import sample_strata, with_chosen_first
from biogeme_star.errors import DataError
from biogeme_star.graph.numeric import Program
from biogeme_star.host.read.expressions import read_expression
from biogeme_star.host.read.trees import walk
from biogeme_star.host.write.files import draft_of
from biogeme_star.options import Method

logger = logging.getLogger('biogeme.star')


def _numbers(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        Table.from_frame(frame, frame.columns, frame.index, None).columns, frame.index
    )


def _lines(frame: pd.DataFrame) -> list[str]:
    return list(frame.to_csv(index=False, header=False, lineterminator='\n').split('\n')[:-1])


class _Alternatives:
    def __init__(self, generation: ChoiceSetsGeneration) -> None:
        self._frame = _numbers(generation.alternatives).reset_index(drop=True)
        self._ids = pd.Index(self._frame[generation.id_column])
        if self._ids.has_duplicates:
            twice = list_codes(self._ids[self._ids.duplicated()].to_numpy())
            raise DataError(f'The table of alternatives has more than one row for {twice}.')

    def rows(self, identifiers: Any) -> Integers:
        return np.asarray(self._ids.get_indexer(identifiers))

    def strata(self, partition: Sequence[Any]) -> list[tuple[Integers, int]]:
        strata = [(self.rows(sorted(each.subset)), int(each.sample_size)) for each in partition]
        for (rows, size), each in zip(strata, partition, strict=True):
            if (rows < 0).any():
                unknown = list_codes(np.array(sorted(each.subset))[rows < 0])
                raise DataError(f'The table of alternatives has no row for {unknown}.')
            if not 0 < size <= len(rows):
                raise DataError(f'Cannot sample {size} alternatives from {len(rows)}.')
        return strata

    def with_rates(self, strata: list[tuple[Integers, int]], is_mev: bool) -> pd.DataFrame:
        """With the correction for each alternative's stratum."""
        values: Floats = np.full(len(self._frame), np.nan)
        for rows, size in strata:
            values[rows] = len(rows) / size if is_mev else np.log(size) - np.log(len(rows))
        return self._frame.assign(**{MEV_WEIGHT if is_mev else LOG_PROBA_COL: values})


def _sampled(
    generation: ChoiceSetsGeneration, rng: np.random.Generator
) -> list[tuple[str, pd.DataFrame, Integers]]:
    """For each sample: its prefix, the alternatives, and their rows by individual and rank."""
    alternatives, people = _Alternatives(generation), generation.individuals
    strata, choices = alternatives.strata(generation.partition), people[generation.choice_column]
    chosen = alternatives.rows(choices)
    if (unknown := ~np.isin(chosen, np.concatenate([rows for rows, _ in strata]))).any():
        raise DataError(
            f'{generation.choice_column} is {list_codes(choices.to_numpy()[unknown])} in '
            f'{Table({}, people.index).locate(unknown)}, which the partition does not hold.'
        )
    rows = with_chosen_first(chosen, strata, sample_strata(strata, len(people), rng))
    samples = [('', alternatives.with_rates(strata, is_mev=False), rows)]
    if generation.second_partition is not None:
        strata = alternatives.strata(generation.second_partition)
        rows = sample_strata(strata, len(people), rng)
        samples.append((MEV_PREFIX, alternatives.with_rates(strata, is_mev=True), rows))
    return samples


def _merged(generation: ChoiceSetsGeneration, rng: np.random.Generator) -> tuple[pd.DataFrame, Any]:
    """The table, and the pieces of its lines in the file. An alternative becomes text once."""
    parts, texts, people = [], [], _numbers(generation.individuals)
    for prefix, frame, rows in _sampled(generation, rng):
        names = [f'{prefix}{name}_{rank}' for rank in range(rows.shape[1]) for name in frame]
        parts.append(
            pd.DataFrame(frame.to_numpy()[rows].reshape(len(rows), -1), people.index, names)
        )
        texts.append(np.array(_lines(frame), dtype=object)[rows])
        people = people.drop(columns=names, errors='ignore')
    merged = pd.concat([people, *parts], axis='columns')
    cells = np.column_stack([np.array(_lines(people), dtype=object), *texts])
    return merged, cells


def _combined(generation: ChoiceSetsGeneration, merged: pd.DataFrame) -> dict[str, Floats]:
    """The variables of an individual and an alternative. Biogeme's file does not hold them."""
    sizes = {'': generation.total_sample_size, MEV_PREFIX: generation.second_sample_size or 0}
    places = [(prefix, rank) for prefix, size in sizes.items() for rank in range(size)]
    columns = {}
    for name, formula in generation.combined_variables:
        # Biogeme defines every variable in its safe mode.
        program = Program([read_expression(formula, numerically_safe=True)])
        betas = {
            graph.parameter(b.name): b.init_value for b in walk([formula]) if isinstance(b, Beta)
        }
        for prefix, rank in places:
            sources = [
                f'{prefix}{leaf.payload}_{rank}'
                if leaf.payload in generation.alternatives
                else leaf.payload
                for leaf in program.columns
            ]
            table = Table.from_frame(merged, sources, merged.index, None)
            known = dict(zip(program.columns, map(table.columns.get, sources), strict=True))
            values = np.broadcast_to(program(betas | known)[0], len(merged))
            if (rows := np.isnan(values)).any():
                raise DataError(f'The combined variable {name!r} is NaN in {table.locate(rows)}.')
            columns[f'{prefix}{name}_{rank}'] = values
    return columns


def _recycled(generation: ChoiceSetsGeneration, path: Path) -> pd.DataFrame:
    remedy = 'Call sample_and_merge with recycle=False to draw the choice sets again.'
    try:
        with get_handle(path, 'rb', compression='infer', is_text=False) as file:
            content = file.handle.read()
        merged = pd.read_csv(BytesIO(content), float_precision='round_trip')
    except (EOFError, ValueError, BadZipFile) as error:
        raise DataError(f'{path} is cut off or is no table: {error}. {remedy}') from error
    if generation.choice_column not in merged:
        raise DataError(
            f'{path} has no column {generation.choice_column!r}. It must be separated by commas, '
            f'with the names in its first line. {remedy}'
        )
    merged, expected = merged.dropna(how='all').reset_index(drop=True), len(generation.individuals)
    if len(merged) < expected or not content.endswith((b'\n', b'\r')):
        raise DataError(
            f'{path} is cut off: it has {len(merged)} rows for {expected} individuals, or its last '
            f'line has no end. {remedy}'
        )
    return merged


def sample_and_merge(
    algorithm: Method, generation: ChoiceSetsGeneration, recycle: bool = False
) -> Database:
    path, cells = Path(generation.biogeme_file_name).expanduser(), None
    if recycle and path.exists():
        merged = _recycled(generation, path)
    else:
        # Without a seed of our own, np.random.seed decides, as it does in Biogeme.
        seed = np.random.randint(2**31) if algorithm.seed is None else algorithm.seed  # noqa: NPY002
        merged, cells = _merged(generation, np.random.default_rng(seed))
    combined = pd.DataFrame(_combined(generation, merged), merged.index)
    if cells is not None:
        with draft_of(path) as draft, get_handle(draft, 'w', compression='infer') as file:
            file.handle.write(merged[:0].to_csv(index=False, lineterminator='\n'))
            file.handle.writelines(','.join(line) + '\n' for line in cells)
        logger.info('STAR: the choice sets are in %s.', path)
    merged = merged.drop(columns=combined.columns, errors='ignore')
    return Database('merged_data', pd.concat([merged, combined], axis='columns'))
