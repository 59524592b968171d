//! Standard input, or a command's output, as a source of one item that can be read once.

use std::{
    io,
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{
    io::AsyncRead,
    process::{Child, Command},
};
use tokio_util::io::ReaderStream;

use crate::*;

const READ_BYTES: usize = 256 << 10;

pub struct StreamSource {
    /// `None` for standard input.
    command: Option<String>,
    /// The key, and what the user expects of the size and checksums.
    entry: Entry,
    taken: AtomicBool,
}

impl StreamSource {
    pub fn new(command: Option<String>, entry: Entry) -> Self {
        Self { command, entry, taken: AtomicBool::new(false) }
    }

    pub fn is_used_up(&self) -> bool {
        self.taken.load(Relaxed)
    }

    fn info(&self) -> Info {
        Info { entry: self.entry.clone(), has_tags: Some(false), ..Info::default() }
    }
}

#[async_trait]
impl Source for StreamSource {
    fn nature(&self) -> Nature {
        Nature::Stream
    }

    /// A command's text may hold a password, so it is never shown.
    fn address(&self) -> Address {
        Address { service: String::new(), root: if self.command.is_some() { "command" } else { "-" }.into() }
    }

    fn list(&self, _: Position) -> PageStream {
        stream::iter([Ok(Page { entries: vec![self.entry.clone()], next: None })]).boxed()
    }

    async fn stat(&self, _: &str) -> Result<Option<Info>> {
        Ok(Some(self.info()))
    }

    async fn read(&self, _: &str, _: ReadOptions<'_>) -> Result<Download> {
        if self.taken.swap(true, Relaxed) {
            return Err(Error::failed("a stream cannot be read twice"));
        }
        let body = match &self.command {
            Some(command) => output_of(command)?,
            None => chunks(tokio::io::stdin()),
        };
        Ok(Download { info: self.info(), body })
    }
}

fn chunks(reader: impl AsyncRead + Send + 'static) -> ByteStream {
    ReaderStream::with_capacity(reader, READ_BYTES).map_err(Error::from).boxed()
}

/// The stream ends well only if the command does. With `pipefail`, that holds for every stage of a pipeline.
fn output_of(command: &str) -> Result<ByteStream> {
    let start = |shell| -> io::Result<Child> {
        Command::new(shell).args(["-o", "pipefail", "-c", command]).stdout(Stdio::piped()).kill_on_drop(true).spawn()
    };
    let mut child =
        start("bash").or_else(|_| start("sh")).map_err(|error| Error::from(error).at("cannot start a shell"))?;
    let output = child.stdout.take().ok_or_else(|| Error::failed("internal fault: the command has no output"))?;
    let verdict = async move {
        let status = child.wait().await?;
        if status.success() {
            Ok(None)
        } else {
            Err(Error::failed(format!("the command failed ({status}), so nothing was committed")))
        }
    };
    Ok(chunks(output).chain(stream::once(verdict).try_filter_map(|nothing| async { Ok(nothing) })).boxed())
}
