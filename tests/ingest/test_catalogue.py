import pandas as pd
import pytest

from recsys_spark.config.inputs import Catalogue
from recsys_spark.errors import InputError
from recsys_spark.ingest.catalogue import look_up_titles, read_content
from recsys_spark.report.summary import list_lines
from tests.helpers import write


def test_an_item_has_its_most_frequent_title(spark, tmp_path):
    file = write(tmp_path / "items.csv", "id,title\na,CAKE\na,faulty\na,CAKE\na,\na,\na,\nb,")
    assert look_up_titles(spark, Catalogue(path=file, item="id"), ["a", "b"]) == {"a": "CAKE"}


def categories(spark, folder, cells, **settings):
    file = folder / "items.csv"
    pd.DataFrame({"id": range(len(cells)), "genres": cells}).to_csv(file, index=False)
    catalogue = Catalogue(path=str(file), item="id", categories="genres", **settings)
    found = {int(row.id): row.categories for row in read_content(spark, catalogue).collect()}
    return ["+".join(found[at]) for at in range(len(cells))]


LISTS = {
    '["A", "B, C", "\\u00e9"]': "a+b, c+é",
    """['A', "Kid's", None]""": "a+kid's",
    "{'A', 'B'}": "a+b",
    '{A,"B, C",NULL}': "a+b, c",
    "('A',)": "a",
    "['A' 'B']": "a+b",
    "[['A', 'B'], ['A', 'C']]": "a+b+c",
    "[{'id': 1, 'name': 'A'}, {'id': 2, 'name': 'B'}]": "a+b",
    "[]": "",
    "set()": "",
    "(no genres listed)": "(no genres listed)",
    "[New] Shoes [Sale]": "[new] shoes [sale]",
}
COMMAS = {"A, B": "a+b", "B,C": "b+c", 'C, "D, E"': "c+d, e", "Rock 'n' Roll": "rock 'n' roll"}
NAMES = ["Home, Garden & DIY", "Home", "Bath &amp; Body", "Washington, DC"]


@pytest.mark.parametrize(
    ("expected", "settings"),
    [
        (LISTS | {name: name.lower() for name in NAMES}, {}),
        (LISTS | {"A,B;C": "a+b;c"}, {"separator": ","}),
        (COMMAS, {}),
        ({"A, B & C": "a+b & c", "D, B & C": "b & c+d", "A, D, B & C": "a+b & c+d"}, {}),
        ({"A; B, C": "a+b, c", "Bath &amp; Body;A": "a+bath &amp; body"}, {}),
        ({"A, B|C": "a, b+c", "A, C": "a, c", "B, C": "b, c", "B, A": "b, a"}, {}),
        ({"A, B": "a, b", "B; C": "b; c", "[A]|[B]": "[a]+[b]"}, {"separator": "|"}),
    ],
)
def test_categories_are_split_as_they_are_written(spark, tmp_path, expected, settings):
    assert categories(spark, tmp_path, list(expected), **settings) == list(expected.values())


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["Men, Shoes", "Men, Shirts", "Toys"], "Set catalogue.separator to ','"),
        (['{"/m/1": "Drama"}'], "records without a name"),
    ],
)
def test_categories_in_doubt_are_refused(spark, tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        categories(spark, tmp_path, cells)


def test_a_malformed_row_is_refused(spark, tmp_path):
    file = write(tmp_path / "items.csv", "id,genres\na,A\nb,A\nc,A,B\nd,B")
    with pytest.raises(InputError, match="1 row"):
        read_content(spark, Catalogue(path=file, item="id", categories="genres"))


@pytest.mark.slow
def test_a_run_says_how_many_items_the_catalogue_covers(run_job, tmp_path, caplog):
    log = "user,item\n" + "\n".join(f"u{at % 3},i{at}" for at in range(8))
    items = write(tmp_path / "items.csv", "id,genres\ni0,A\ni1,\nunrated,A")
    run = run_job(
        {
            "source": {"path": write(tmp_path / "log.csv", log), "user": "user", "item": "item"},
            "catalogue": {"path": items, "item": "id", "categories": "genres"},
            "model": {"name": "popular"},
            "recommend": {"max_per_category": {"count": 1}},
        }
    )

    assert "The catalogue has only 2 of the 8 rated items (25.0%)" in caplog.text
    line = "has 2 of 8 rated items (25.0%), and a category for 1 (12.5%)"
    assert ("Catalogue", line) in list_lines(run.manifest)
    assert line in (run.folder / "report.html").read_text()


def content_of(spark, folder, columns, **settings):
    pd.DataFrame(columns).to_csv(folder / "items.csv", index=False)
    catalogue = Catalogue(path=str(folder / "items.csv"), item="id", **settings)
    return read_content(spark, catalogue).toPandas().set_index("id").sort_index()


def test_texts_attributes_and_releases_are_read_as_people_write_them(spark, tmp_path):
    columns = {
        "id": ["a", "b", "c", "c"],
        "title": ["<b>Red</b> hat <script>x()</script>", "", "word " * 20_000, None],
        "By": ["Ann|Bo", "NULL", "['Cy']", "Ann"],
        "price": ["9,50", "", "1.000,25", "1.000,75"],
        "year": [2004, None, 1999, 1999],
        "out": ["13/03/1970", "", "20/01/1970", "15/01/1970"],
    }
    found = content_of(spark, tmp_path, columns, attributes=["by", "price", "year"], released="out")

    assert found["text_title"].str.strip().tolist() == ["Red hat", "", ("word " * 40).strip()]
    assert found["labels_by"].map(list).tolist() == [["ann", "bo"], [], ["ann", "cy"]]
    assert found["labels_year"].map(list).tolist() == [["2004"], [], ["1999"]]
    assert found["number_price"].fillna(0).tolist() == [9.5, 0, 1000.5]
    assert found["released"].fillna(0).tolist() == [71, 0, 14]


def test_a_word_among_numbers_is_still_a_label(spark, tmp_path):
    columns = {"id": [*"abcdefghijkl"], "size": ["XL", *range(11)]}
    labels = content_of(spark, tmp_path, columns, attributes="size")["labels_size"]
    assert labels.map(list).tolist()[:2] == [["xl"], ["0"]]


def test_an_unreadable_release_names_the_file_and_the_value(spark, tmp_path):
    with pytest.raises(InputError, match=r"items\.csv has 'soon' in 'out', which is no date"):
        content_of(
            spark, tmp_path, {"id": ["a", "b"], "out": ["2026-03-01", "soon"]}, released="out"
        )
