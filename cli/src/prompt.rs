//! Asking the person at the terminal.

use std::io::{self, IsTerminal};

/// `None` if nobody is there to answer.
pub(crate) fn confirm(question: &str) -> io::Result<Option<bool>> {
    while io::stdin().is_terminal() {
        eprint!("{} [y/n] ", question.replace(char::is_control, " "));
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer)? == 0 {
            break;
        }
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => return Ok(Some(true)),
            "n" | "no" => return Ok(Some(false)),
            _ => {}
        }
    }
    Ok(None)
}
