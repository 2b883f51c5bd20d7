"""Put together the parts of an `Input` of series, from an estimator's parameters."""

from sk_nrsde._base.parameters import settings_of
from sk_nrsde._files.codec import Tree
from sk_nrsde._supervised.families import Family
from sk_nrsde._supervised.inputs import Input
from sk_nrsde._supervised.series import rules
from sk_nrsde._supervised.series.encoder_fitting import PathSettings
from sk_nrsde._supervised.series.memory_fitting import SeriesMemory, TimedMemory
from sk_nrsde._supervised.series.readers import SeriesReader, TimedReader
from sk_nrsde._supervised.series.series_checks import SeriesChecks, TimedChecks
from sk_nrsde._supervised.series.series_datasets import SeriesEncoding, TimedEncoding
from sk_nrsde._supervised.series.series_network import NetworkOptions, SeriesBuilder


def series_input(parameters: Tree, family: Family, owner: str) -> Input:
    """The input of series that have one target each."""
    # A regressor has neither of these.
    augment = parameters.get("augment", False)
    on_prefixes = parameters.get("train_on_prefixes", False)
    has_memory = rules.memory(parameters["memory"], parameters["field_input"], on_prefixes)
    path = settings_of(PathSettings, parameters)
    options = settings_of(NetworkOptions, parameters)
    return Input(
        reader=SeriesReader(owner),
        encoding=SeriesEncoding(
            path, family.driver, augment, on_prefixes, parameters["max_epochs"]
        ),
        builder=SeriesBuilder(options, family, has_memory, trains_every_step=on_prefixes),
        checks=SeriesChecks(parameters["batch_size"], options.hidden_size, on_prefixes),
        memory=SeriesMemory(on_prefixes) if has_memory else None,
    )


def timed_input(parameters: Tree, family: Family, reader: TimedReader) -> Input:
    """The input of series whose targets `reader` places at times of their own."""
    has_memory = rules.memory(parameters["memory"], parameters["field_input"], on_prefixes=False)
    options = settings_of(NetworkOptions, parameters)
    return Input(
        reader=reader,
        encoding=TimedEncoding(settings_of(PathSettings, parameters), family.driver),
        builder=SeriesBuilder(options, family, has_memory, trains_every_step=True),
        checks=TimedChecks(parameters["batch_size"], options.hidden_size),
        memory=TimedMemory() if has_memory else None,
    )
