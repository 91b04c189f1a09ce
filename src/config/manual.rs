//! Holds the table in `docs/configuration.md` to the declarations. `make docs` rewrites it.

use super::declared::{DECLARATIONS, Declaration};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const HEADING: &str = "| Setting | Default | Meaning |\n|---|---|---|\n";

fn row(setting: &Declaration) -> String {
    let default = match setting.default {
        "" => "Unset".to_owned(),
        default => format!("`{default}`"),
    };
    let stop = if setting.details.is_empty() { "" } else { "." };
    // The help is plain text, in which the names of settings, variables and patterns stand bare.
    let words = setting.help.split(' ').map(|word| {
        let name = word.trim_end_matches([',', '.']);
        match name.contains(['_', '*', '=']) {
            true => format!("`{name}`{}", &word[name.len()..]),
            false => word.to_owned(),
        }
    });
    let (name, help) = (setting.name, Vec::from_iter(words).join(" "));
    format!(
        "| `{name}` | {default} | {help}{stop}{} |\n",
        setting.details
    )
}

#[test]
fn the_table_of_settings_is_up_to_date() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(HEADING).expect("the page has the table");
    let (_, after) = rest.split_once("\n\n").expect("the table ends");
    let rows = String::from_iter(DECLARATIONS.iter().map(row));
    let fresh = format!("{before}{HEADING}{rows}\n{after}");
    if std::env::var_os("REWRITE_DOCS").is_some() {
        return std::fs::write(PAGE, fresh).unwrap();
    }
    let missing = Vec::from_iter(rows.lines().filter(|row| !page.contains(row)));
    assert!(
        page == fresh,
        "docs/configuration.md is stale; run make docs. It lacks {missing:#?}"
    );
}
