from recsys_spark.config.inputs import Catalogue
from recsys_spark.ingest.catalogue import titles_of
from tests.helpers import write


def test_an_item_has_its_most_frequent_title(spark, tmp_path):
    file = write(tmp_path / "items.csv", "id,title\na,CAKE\na,faulty\na,CAKE\na,\na,\na,\nb,")
    assert titles_of(spark, Catalogue(path=file, item="id"), ["a", "b"]) == {"a": "CAKE"}
