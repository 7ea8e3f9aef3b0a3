//! Results on stdout, as a table, JSON or YAML.

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

use serde::Serialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Yaml,
}

/// A result with a form for people.
pub trait Tabular {
    fn table(&self) -> String;
}

impl Format {
    pub fn print<T: Serialize + Tabular>(self, result: &T) -> io::Result<()> {
        self.print_with(result, || result.table())
    }

    pub fn print_with<T: Serialize>(
        self,
        result: &T,
        table: impl FnOnce() -> String,
    ) -> io::Result<()> {
        print(&match self {
            Self::Table => table(),
            Self::Json => serde_json::to_string_pretty(result)?,
            Self::Yaml => yaml(result)?,
        })
    }
}

pub fn yaml<T: Serialize>(value: &T) -> io::Result<String> {
    serde_saphyr::to_string(value).map_err(io::Error::other)
}

/// Objects as one stream of YAML documents.
pub fn yaml_documents<T: Serialize>(values: &[T]) -> io::Result<String> {
    Ok(values.iter().map(yaml).collect::<io::Result<Vec<_>>>()?.join("---\n"))
}

/// Whether a terminal would obey it, or reorder the text around it.
fn is_command(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text can hold what a user, a pod or a node wrote. The escapes are those of JSON, so that stays valid.
fn plain(text: &str) -> String {
    crate::text::escaped(text, |letter| is_command(letter) && !matches!(letter, '\n' | '\t'))
}

/// Prints a line on stderr, as plain text.
pub fn tell(text: &str) {
    eprintln!("{}", plain(text));
}

/// Prints a block of plain text. A reader that has left, such as `head`, is no error.
pub fn print(text: &str) -> io::Result<()> {
    let text = plain(text);
    match writeln!(io::stdout().lock(), "{}", text.strip_suffix('\n').unwrap_or(&text)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// How a command that ran to its end came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Not compliant, drifted or failed, and the caller asked to be told by the exit status.
    Refused,
}

impl Outcome {
    pub fn refused_if(condition: bool) -> Self {
        if condition { Self::Refused } else { Self::Done }
    }
}

/// 0 for done, 1 for refused, and 2 with the cause on stderr for anything that stopped the command.
pub fn exit_code(result: Result<Outcome, impl AsRef<dyn std::error::Error>>) -> ExitCode {
    match result {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Refused) => ExitCode::from(1),
        Err(error) => {
            tell(&format!("error: {}", crate::text::with_causes(error.as_ref())));
            ExitCode::from(2)
        }
    }
}

/// Columns in the manner of kubectl.
pub struct Table(comfy_table::Table);

impl Table {
    pub fn new<'a>(header: impl IntoIterator<Item = &'a str>) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_header(header);
        table.column_iter_mut().for_each(|column| {
            column.set_padding((0, 3));
        });
        Self(table)
    }

    /// Cells can hold what a workload wrote, so control characters never reach the terminal.
    pub fn row<T: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = T>) {
        self.0.add_row(cells.into_iter().map(|cell| match cell.as_ref() {
            "" => "-".to_owned(),
            text => text.replace(is_command, " "),
        }));
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.trim_fmt())
    }
}
