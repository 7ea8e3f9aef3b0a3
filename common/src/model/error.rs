pub use crate::api::ErrorKind;

/// Its message holds no token and no signed address.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub kind: ErrorKind,
    pub message: String,
}

impl ModelError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// For `map_err` on a file operation.
    pub fn at(path: &std::path::Path) -> impl Fn(std::io::Error) -> Self + use<> {
        let path = path.to_owned();
        move |error| {
            let is_full = matches!(
                error.kind(),
                std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded
            );
            Self::new(
                if is_full { ErrorKind::DiskFull } else { ErrorKind::Disk },
                format!("{}: {error}", path.display()),
            )
        }
    }

    #[must_use]
    pub fn about(self, subject: &impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl From<reqwest::Error> for ModelError {
    fn from(error: reqwest::Error) -> Self {
        let host = error
            .url()
            .and_then(|url| url.host_str())
            .map(|host| format!(" from {host}"))
            .unwrap_or_default();
        Self::new(
            ErrorKind::Unreachable,
            format!("no answer{host}: {}", crate::text::with_causes(&error.without_url())),
        )
    }
}
