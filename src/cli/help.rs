//! The examples in `--help`, and `plait completions`.

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, output};

const HEADING: &str = "Examples:";

/// Every command. One that only groups others shows the first example of each.
pub fn command() -> Command {
    with_examples(Cli::command())
}

fn with_examples(command: Command) -> Command {
    let command = command.mut_subcommands(with_examples);
    let examples = examples(&command).unwrap_or_else(|| {
        let each = command.get_subcommands().filter_map(examples);
        String::from_iter(each.filter_map(|all| Some(format!("\n{}", all.lines().nth(1)?))))
    });
    let style = *command.get_styles().get_header();
    command.after_help(format!("{style}{HEADING}{style:#}{examples}"))
}

/// What follows the heading, from its newline on.
fn examples(command: &Command) -> Option<String> {
    let help = command.get_after_help()?.to_string();
    Some(help.strip_prefix(HEADING)?.into())
}

/// Print a script that completes commands and options in your shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  plait completions bash > ~/.local/share/bash-completion/completions/plait
  plait completions zsh > ~/.zfunc/_plait    # A folder in $fpath
  plait completions fish > ~/.config/fish/completions/plait.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self, json: bool) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command(), "plait", &mut script);
        match json {
            true => output::json(&serde_json::json!({"script": String::from_utf8(script)?})),
            false => output::bytes(&script),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The `plait` commands in a help text, each as its words.
    fn commands_in(help: &str) -> Vec<Vec<String>> {
        let help = help.replace("\\\n", "");
        let lines = help.lines().map(|line| shlex::split(line).expect(line));
        let mut commands = Vec::new();
        for words in lines {
            let parts = words.split(|word| ["|", "<", ">", "&&"].contains(&word.as_str()));
            let own =
                parts.filter_map(|part| Some(&part[part.iter().position(|w| w == "plait")?..]));
            commands.extend(own.map(<[String]>::to_vec));
        }
        commands
    }

    fn check(own: &Command) {
        let name = own.get_name();
        let shown = commands_in(&examples(own).unwrap_or_default());
        assert!(
            shown.iter().flatten().any(|word| word == name),
            "`{name} --help` has no example of {name}"
        );
        for words in shown {
            if let Err(error) = command().try_get_matches_from(&words) {
                panic!("{words:?} in `{name} --help`: {error}");
            }
        }
        own.get_subcommands().for_each(check);
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        command().debug_assert();
        check(&command());
    }
}
