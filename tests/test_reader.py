import json
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from recsys_spark.reader import BUCKETS, recommendations, similar_items

BUCKET = zlib.crc32(b"42") % BUCKETS
KEYS = {"recs:current": b"v1", "recs:v:v1:popular": json.dumps({"items": ["popular"]})}
FIELDS = {
    (f"recs:v:v1:{kind}:{BUCKET}", "42"): json.dumps({"items": [kind]})
    for kind in ("users", "items")
}
CLIENT = SimpleNamespace(get=KEYS.get, hget=lambda *key: FIELDS.get(key))


@pytest.mark.parametrize("given", [42, np.int64(42), np.uint8(42)], ids=repr)
def test_an_integer_id_stands_for_its_digits(given):
    assert recommendations(CLIENT, given)["items"] == ["users"]
    assert similar_items(CLIENT, given)["items"] == ["items"]


@pytest.mark.parametrize("given", [42.0, np.float64(42), None, True], ids=repr)
def test_any_other_id_is_refused(given):
    with pytest.raises(TypeError, match="text or an integer"):
        recommendations(CLIENT, given)
