//! Keeps `docs/guarantees.md` honest about the tests that it cites.

use std::collections::BTreeSet;
use std::path::Path;

fn collect_tests(folder: &Path, names: &mut BTreeSet<String>) {
    for file in std::fs::read_dir(folder).unwrap() {
        let path = file.unwrap().path();
        if path.is_dir() {
            collect_tests(&path, names);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = std::fs::read_to_string(path).unwrap();
            let tests = source.split("test]").skip(1).filter_map(|rest| {
                let (name, _) = rest.split_once("fn ")?.1.split_once('(')?;
                Some(name.to_owned())
            });
            names.extend(tests);
        }
    }
}

/// A test's name is a sentence. No setting or metric that the page names has as many words.
fn is_test_name(code: &str) -> bool {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    code.chars().all(is_word) && code.matches('_').count() >= 3 && !code.starts_with("plait_")
}

#[test]
fn every_test_that_the_guarantees_cite_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut tests = BTreeSet::new();
    for folder in ["src", "tests"] {
        collect_tests(&root.join(folder), &mut tests);
    }
    let page = std::fs::read_to_string(root.join("docs/guarantees.md")).unwrap();
    let quoted = page.split('`').skip(1).step_by(2);
    let cited = Vec::from_iter(quoted.filter(|code| is_test_name(code)));
    assert!(!cited.is_empty(), "the page cites no test");
    let missing = Vec::from_iter(cited.into_iter().filter(|name| !tests.contains(*name)));
    assert!(missing.is_empty(), "no such tests: {missing:#?}");
}
