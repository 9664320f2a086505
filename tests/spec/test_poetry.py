"""Poetry's tables, poetry.lock and pdm.lock."""

import pytest

from tests.spec.samples import SHA, TEXTS

BACKEND = '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'
GIT = "https://example.org/a.git"


def poetry(dependencies, rest=""):
    text = f'[tool.poetry]\nname = "Study"\n[tool.poetry.dependencies]\n{dependencies}\n{rest}'
    return {"pyproject.toml": text}


def lock(*packages, name="poetry.lock"):
    tables = "".join(f"[[package]]\n{package}\n" for package in packages)
    return {name: f'{tables}[metadata]\npython-versions = "^3.9"\n'}


def package(name, version="1.0", rest=""):
    return f'name = "{name}"\nversion = "{version}"\n{rest}'


@pytest.mark.parametrize(
    ("written", "entry"),
    [
        ('"*"', "a"),
        ('"1.2.3"', "a==1.2.3"),
        ('"1.2.*"', "a==1.2.*"),
        ('"^1.2.3"', "a<2,>=1.2.3"),
        ('"^0.2.3"', "a<0.3,>=0.2.3"),
        ('"^0.0.3"', "a<0.0.4,>=0.0.3"),
        ('"^0.0"', "a<0.1,>=0.0"),
        ('"^2.0.0rc1"', "a<3,>=2.0.0rc1"),
        ('"~1.2.3"', "a<1.3,>=1.2.3"),
        ('"~1"', "a<2,>=1"),
        ('"~=1.2"', "a~=1.2"),
        ('">= 1.2 < 2, != 1.5"', "a!=1.5,<2,>=1.2"),
        ('"^1.26 || ^2.0"', "a<3,>=1.26"),
        ('"^2.0 || ^1.0"', "a<3,>=1.0"),
        ('"^9 || ^10 || 1.5"', "a<11,>=1.5"),
        ('">=3 || ^1"', "a>=1"),
        ('"^3 || <2"', "a<4"),
        ('">1,<2 || 2 || 1"', "a<=2,>=1"),
        ('"1.1.* || 1.2.*"', "a<1.3,>=1.1"),
        ('{ extras = ["B"], platform = "linux" }', 'a[b] ; sys_platform == "linux"'),
        ('{ version = "1", python = "<3.11" }', 'a==1 ; python_version < "3.11"'),
        ('[{ version = "1", platform = "darwin" }, { version = "2" }]', "a==2"),
        (f'{{ git = "{GIT}", tag = "v1" }}', f"a @ git+{GIT}@v1"),
        ('{ git = "git@example.org:me/a.git" }', "a @ git+ssh://git@example.org/me/a.git"),
        ('{ path = "lib", develop = true }', "a @ file:lib"),
    ],
)
def test_a_dependency_in_pips_words(read, written, entry):
    assert read({**poetry(f"A = {written}"), "lib/setup.py": ""}).spec.pip == (entry,)


@pytest.mark.parametrize(
    ("rest", "code", "installed"),
    [
        (BACKEND, "study.py", True),
        (BACKEND, "src/study/__init__.py", True),
        (BACKEND, "utils/__init__.py", False),
        (f'[[tool.poetry.packages]]\ninclude = "utils"\n{BACKEND}', "utils/__init__.py", True),
        ("", "study.py", False),
    ],
)
def test_the_project_is_installed_if_poetry_would_find_its_code(read, rest, code, installed):
    spec = read({**poetry('python = "^3.10"\nsix = "*"', rest), code: ""}, ".").spec
    assert (spec.name, spec.python) == ("study", "<4,>=3.10")
    assert spec.pip == ("six", *["study @ file:."] * installed)


def test_extras_and_groups(read):
    files = poetry(
        'a = "*"\nB = { version = "*", optional = true }\n'
        "e = { version = '*', markers = \"extra != 'plot'\" }",
        '[tool.poetry.extras]\nplot = ["b"]\n[tool.poetry.dev-dependencies]\nc = "*"\n'
        '[tool.poetry.group.docs.dependencies]\nd = "*"',
    )
    found = read(files)
    assert found.spec.pip == ("a", 'e ; sys_platform == "linux"')
    assert found.notices[-1].endswith("left out these dependency groups: dev, docs")
    assert read(files, extras=["plot"], groups=["dev", "docs"]).spec.pip == ("a", "b", "c", "d")


def test_sources(read):
    settings = {"gpu": 'priority = "explicit"', "lab": "", "old": "secondary = true"}
    sources = "".join(
        f'[[tool.poetry.source]]\nname = "{name}"\nurl = "https://example.org/{name}/"\n{rest}\n'
        for name, rest in settings.items()
    )
    spec = read(poetry('torch = { version = "*", source = "gpu" }', sources)).spec
    assert spec.package_indexes == {"torch": "https://example.org/gpu"}
    assert spec.index_url == "https://example.org/lab"
    assert spec.extra_index_urls == ("https://example.org/old",)


OLD_LOCK = lock(
    package("by-extra"),
    package("for-old-python"),
    package("for-windows"),
    package("tester"),
    package(
        "top",
        rest="[package.dependencies]\n"
        'By_Extra = { version = "*", optional = true }\n'
        'unused = { version = "*", optional = true }\n'
        "for-windows = { version = '*', markers = 'os_name == \"nt\"' }\n"
        "for-old-python = { version = '*', markers = 'python_version < \"3.11\"' }\n"
        '[package.extras]\nmore = ["By_Extra (>=1)"]\nmost = ["unused"]',
    ),
    package("torch", "2.1.0"),
    package("torch", "2.1.0+cpu", 'source = { type = "legacy", url = "https://example.org/cpu" }'),
    package("unused"),
)
OLD_PROJECT = poetry(
    'top = { version = "^1", extras = ["more"] }\n'
    'torch = [{ version = "2.1.0", platform = "darwin" }, { version = "2.1.0+cpu" }]',
    '[tool.poetry.dev-dependencies]\ntester = "*"',
)


def test_a_lock_gives_what_the_project_needs_on_linux(read):
    spec = read(OLD_LOCK | OLD_PROJECT, ".").spec
    assert spec.pip == (
        "by-extra==1.0",
        'for-old-python==1.0 ; python_version <= "3.10"',
        "top==1.0",
        "torch==2.1.0+cpu",
    )
    assert (spec.no_deps, spec.package_indexes) == (True, {"torch": "https://example.org/cpu"})
    assert "tester==1.0" in read({}, "poetry.lock", groups=["dev"]).spec.pip


@pytest.mark.parametrize("standard", ["", '[project]\ndependencies = ["a", "internal"]'])
def test_what_a_lock_lacks_comes_from_the_projects_sources(read, standard):
    priorities = {"corp": "explicit", "lab": "primary", "more": "supplemental"}
    sources = "".join(
        f'[[tool.poetry.source]]\nname = "{name}"\nurl = "https://example.org/{name}"\n'
        f'priority = "{priority}"\n'
        for name, priority in priorities.items()
    )
    project = poetry('a = "*"\ninternal = { version = "^1", source = "corp" }', sources + standard)
    spec = read(lock(package("a")) | project).spec
    assert spec.package_indexes == {"internal": "https://example.org/corp"}
    assert spec.index_url == "https://example.org/lab"
    assert spec.extra_index_urls == ("https://example.org/more",)


@pytest.mark.parametrize("name", ["poetry.lock", "pdm.lock"])
def test_a_lock_in_another_folder_knows_its_own_project(read, name):
    files = lock(package("a"), name=name) | poetry('a = "*"', BACKEND)
    files |= {"study.py": "", "sub/setup.py": ""}
    below = {f"sub/{path}": text for path, text in files.items()}
    found = read({"sifkit.yaml": f"from: sub/{name}", **below})
    assert (found.spec.pip, found.spec.no_deps) == (("a==1.0", "study @ file:sub"), True)
    assert not any("is out of date" in notice for notice in found.notices)


def test_a_version_for_each_python(read):
    files = lock(
        package("a", "1.0", 'python-versions = ">=3.7"'),
        package("a", "2.0", 'python-versions = ">=3.11"'),
    )
    assert read(files | poetry('a = "*"')).spec.pip == (
        'a==1.0 ; python_version <= "3.10"',
        'a==2.0 ; python_version >= "3.11"',
    )


def test_a_lock_that_is_out_of_date(read):
    found = read(lock(package("a"), package("b")) | poetry('a = "^2"\nb = "*"\nc = "*"'))
    assert (found.spec.pip, found.spec.no_deps) == (("a<3,>=2", "b==1.0", "c"), False)
    assert sum("is out of date" in notice for notice in found.notices) == 2


def test_a_lock_is_current_without_what_only_older_pythons_need(read):
    a = 'a = [{ version = "0.1", python = "<3.8" }, { version = "1.0", python = ">=3.8" }]'
    found = read(lock(package("a")) | poetry(f'{a}\nb = {{ version = "*", python = "<3.9" }}'))
    assert found.spec.pip == ('a==1.0 ; python_version >= "3.8"',)
    assert found.spec.no_deps
    assert not any("is out of date" in notice for notice in found.notices)


def test_the_places_that_a_lock_names(read):
    git = f'type = "git", url = "{GIT}", reference = "HEAD", resolved_reference = "f00d"'
    files = lock(
        package("a", rest=f"source = {{ {git} }}"),
        package("b", rest='source = { type = "directory", url = "lib" }'),
        package("c"),
    )
    files["poetry.lock"] += f'[metadata.files]\nc = [{{ file = "c.zip", hash = "sha256:{SHA}" }}]'
    spec = read({**files, "lib/setup.py": ""}).spec
    assert spec.pip == (f"a @ git+{GIT}@f00d", "b @ file:lib", "c==1.0")
    assert (spec.hashes, spec.python) == ({"c": (SHA,)}, "<4,>=3.9")


@pytest.mark.parametrize("name", ["poetry.lock", "pdm.lock"])
def test_a_lock_without_its_project(read, name):
    spec = read({name: TEXTS[name]}).spec
    assert (spec.pip, spec.hashes, spec.no_deps) == (("six==1.17.0",), {"six": (SHA,)}, True)
    assert read({}, name, groups=["dev"]).spec.pip == ("idna==3.10", "six==1.17.0")


def test_pdm(read):
    project = """
        [project]
        name = "study"
        dependencies = ["top[more]"]
        [tool.pdm]
        dev-dependencies.dev = ["-e lib @ file:///${PROJECT_ROOT}/lib"]
        source = [{ name = "lab", url = "https://example.org/lab" }]
        """
    files = lock(
        package("below"),
        package("lib", rest='path = "./lib"'),
        package("top", rest='extras = ["more"]\ndependencies = ["below>=1", "top==1.0"]'),
        package("top", rest="dependencies = [\"win; sys_platform == 'win32'\"]"),
        package("win"),
        name="pdm.lock",
    )
    files |= {"pyproject.toml": project, "study/__init__.py": "", "lib/setup.py": ""}
    spec = read(files, groups=["dev"]).spec
    assert spec.pip == ("below==1.0", "lib @ file:lib", "study @ file:.", "top==1.0")
    assert (spec.no_deps, spec.extra_index_urls) == (True, ("https://example.org/lab",))
    assert read(files, install_project=False).spec.pip == ("below==1.0", "top==1.0")
