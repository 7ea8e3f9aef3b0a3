//! What peers say to each other: JSON after its length, and a piece as plain bytes.
//!
//! ```text
//! asker   the pieces that it wants
//! holder  the places in that list of those that it offers; if none, the round ends
//! asker   the place of the one that it takes; if null, the round ends
//! holder  that piece
//! asker   null, once it has it all
//! ```

use std::{io, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A change to the above needs a new name.
pub(super) const PROTOCOL: &[u8] = b"lattice-peer/1";
/// A holder with nothing to offer, or no free upload, says so after this long.
pub(super) const OFFER_WAIT: Duration = Duration::from_millis(500);
/// For a handshake or an answer.
pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(5);
pub(super) const BUFFER_BYTES: usize = 256 << 10;
const MOST_MESSAGE_BYTES: u32 = 64 << 10;

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work).await?
}

pub(super) async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    let text = serde_json::to_vec(message)?;
    let length = u32::try_from(text.len()).map_err(io::Error::other)?;
    within(ANSWER_LIMIT, async {
        stream.write_all(&[&length.to_be_bytes(), &text[..]].concat()).await?;
        stream.flush().await
    })
    .await
}

pub(super) async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: Duration,
) -> io::Result<T> {
    within(limit, async {
        let length = stream.read_u32().await?;
        if length > MOST_MESSAGE_BYTES {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the message is too long"));
        }
        let mut text = vec![0; length as usize];
        stream.read_exact(&mut text).await?;
        Ok(serde_json::from_slice(&text)?)
    })
    .await
}
