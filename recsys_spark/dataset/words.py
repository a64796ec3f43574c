"""Turns the catalogue's text into terms: the hashes of its words and of its pairs of words."""

import html
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.content import CATEGORIES, TERMS, TEXT
from recsys_spark.engine import arrow

# In Thai, Lao, Tibetan, Burmese, Khmer, Japanese, Chinese and Korean, each character is a word.
_UNSPACED = (
    r"\u0e00-\u109f\u1780-\u17ff\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
)
# The accents and vowel signs of Latin, Hebrew, Arabic and Indic scripts, which \w does not match.
_MARKS = r"\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_WORD = rf"(?:[^\W_{_UNSPACED}]+|[{_MARKS}])+|[{_UNSPACED}]"


def with_terms(content: pa.RecordBatch) -> pa.RecordBatch:
    """Replaces each column of text with its terms, and adds those of the categories' names."""
    columns = {}
    for name, column in zip(content.schema.names, content.columns, strict=True):
        if name.startswith(TEXT):
            columns[TERMS + name.removeprefix(TEXT)] = _terms(column)
        elif name == "keywords":  # release 0.3 stored them as lists of words
            columns[TERMS + name] = _terms(pc.binary_join(column, " "))
        elif name != CATEGORIES:
            columns[name] = column
        elif len(column.flatten()):
            columns |= {name: column, TERMS + name: _terms(pc.binary_join(column, " "))}
    return pa.record_batch(columns)


def _terms(texts: pa.Array) -> pa.Array:
    """Returns each text's distinct terms, packed as int32."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    vectoriser = HashingVectorizer(
        preprocessor=lambda text: unicodedata.normalize("NFKC", html.unescape(text)).casefold(),
        token_pattern=_WORD,
        ngram_range=(1, 2),
        n_features=2**30,
        norm=None,
        alternate_sign=False,
    )
    distinct = texts.fill_null("").dictionary_encode()
    counts = vectoriser.transform(distinct.dictionary.to_pylist() or [""])
    cells = arrow.pack_cells(counts.indptr.astype(np.int64), counts.indices.astype("<i4"))
    return cells.take(distinct.indices)
