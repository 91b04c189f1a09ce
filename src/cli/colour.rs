//! Colour, for a terminal only, and not where `NO_COLOR` is set.

use std::fmt::Display;
use std::io::{stderr, stdout};

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};

pub const HEADING: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

/// Text for stdout.
pub fn paint(style: Style, text: impl Display) -> String {
    apply(AutoStream::choice(&stdout()), style, text)
}

pub fn paint_for_stderr(style: Style, text: impl Display) -> String {
    apply(AutoStream::choice(&stderr()), style, text)
}

/// A line for stderr, with its label coloured if it begins with one.
pub fn paint_label(line: &str) -> String {
    let labels = [("error:", BAD), ("warning:", DOUBTFUL), ("hint:", ACCENT)];
    let painted = labels.into_iter().find_map(|(label, style)| {
        let rest = line.strip_prefix(label)?;
        Some(apply(AutoStream::choice(&stderr()), style.bold(), label) + rest)
    });
    painted.unwrap_or_else(|| line.into())
}

fn apply(choice: ColorChoice, style: Style, text: impl Display) -> String {
    match choice {
        ColorChoice::Never => text.to_string(),
        _ => format!("{style}{text}{style:#}"),
    }
}
