"""Packages that are tied to one index."""

from tests.locking.packages import lock


def test_a_tied_package_is_installed_only_where_its_marker_holds(project):
    for name in ("old", "new"):
        for version in ("1", "2"):
            project.index.add(name, version, index="corp")
    project.write(
        python="3.12",
        pip=['old==1 ; python_version <= "3.8"', 'new==1 ; python_version > "3.8"'],
        package_indexes=dict.fromkeys(["old", "new"], f"{project.index.root}/corp"),
    )
    lock(project)
    assert project.versions() == {"new": "1"}
