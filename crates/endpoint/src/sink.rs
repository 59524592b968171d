//! Where a reader puts its rows: in one heap, or a block at a time into a stream.

use futures_util::{StreamExt, stream};
use store::{Error, Result};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{RowStream, Rows};

const QUEUED_BLOCKS: usize = 2;

#[derive(Default)]
pub(crate) struct Sink {
    pub rows: Rows,
    sender: Option<mpsc::Sender<Rows>>,
}

fn unwanted<E>(_: E) -> Error {
    Error::failed("nobody is reading the rows")
}

impl Sink {
    /// Runs `read` on a task of its own, which ends when the stream is dropped. It must give the sink back.
    pub fn stream<F: Future<Output = Result<Self>> + Send + 'static>(read: impl FnOnce(Self) -> F) -> RowStream {
        let (sender, mut blocks) = mpsc::channel(QUEUED_BLOCKS);
        let reading = read(Self { rows: Rows::block(), sender: Some(sender) });
        let last = AbortOnDropHandle::new(tokio::spawn(async { reading.await.map(|sink| sink.rows) }));
        stream::poll_fn(move |context| blocks.poll_recv(context))
            .map(Ok)
            .chain(stream::once(async { last.await? }))
            .boxed()
    }

    /// For a reader that blocks.
    pub fn stream_blocking(read: impl FnOnce(&mut Self) -> Result<()> + Send + 'static) -> RowStream {
        Self::stream(|mut sink| async { tokio::task::spawn_blocking(move || read(&mut sink).map(|()| sink)).await? })
    }

    pub async fn pass_on(&mut self) -> Result<()> {
        match self.sender.as_ref().filter(|_| self.rows.is_full()) {
            Some(sender) => sender.send(std::mem::replace(&mut self.rows, Rows::block())).await.map_err(unwanted),
            None => Ok(()),
        }
    }

    pub fn pass_on_blocking(&mut self) -> Result<()> {
        match self.sender.as_ref().filter(|_| self.rows.is_full()) {
            Some(sender) => sender.blocking_send(std::mem::replace(&mut self.rows, Rows::block())).map_err(unwanted),
            None => Ok(()),
        }
    }
}
