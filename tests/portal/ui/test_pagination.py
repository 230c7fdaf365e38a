import pytest

from onboarding.models import Template
from portal.ui.pagination import paginate


@pytest.mark.parametrize(
    ("number", "rows", "summary", "urls"),
    [
        ("1", [0, 1], "1 to 2 of 5", ["?show=all&p=2"]),
        ("2", [2, 3], "3 to 4 of 5", ["?show=all&p=1", "?show=all&p=3"]),
        ("9" * 5000, [4], "5 to 5 of 5", ["?show=all&p=2"]),
        ("0", [0, 1], "1 to 2 of 5", ["?show=all&p=2"]),
        ("x", [0, 1], "1 to 2 of 5", ["?show=all&p=2"]),
    ],
    ids=["first", "middle", "past the end", "zero", "no number"],
)
def test_a_page_says_where_it_is_and_keeps_the_query(rf, number, rows, summary, urls):
    page = paginate(rf.get("/", {"show": "all", "p": number}), range(5), 2, count=5)

    assert (page, page.summary, [link.url for link in page.links]) == (rows, summary, urls)


def test_a_list_that_fits_has_no_links(rf):
    page = paginate(rf.get("/"), [1, 2], 2, count=2)

    assert (page, page.summary, page.links) == ([1, 2], "", [])


def test_a_section_is_paged_by_its_own_parameter_in_one_query(db, rf, django_assert_num_queries):
    for name in "ABC":
        Template.objects.create(name=name, platform_template="11")

    with django_assert_num_queries(1):
        page = paginate(rf.get("/?links=2&p=3"), Template.objects.order_by("name"), 1, section="links")

    assert [template.name for template in page] == ["B"]
    assert [link.url for link in page.links] == ["?links=1&p=3#links", "?links=3&p=3#links"]
