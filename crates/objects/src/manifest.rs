//! Receipts as the lines that `md5sum -c` and `sha256sum -c` read.

use job::Receipt;
use store::{Error, Result, checksum::Algorithm};

use crate::record::Record;

/// `None` for what is no file in the job's main target: a failure, a folder, a replica or an old version.
pub fn manifest_line(receipt: Receipt, algorithm: Algorithm) -> Option<Result<String>> {
    let key = receipt.key.clone();
    let is_file = !key.ends_with('/') && !receipt.source.contains(" -> ") && !receipt.source.contains("?versionId=");
    let record = Record::from_receipt(receipt, false).filter(|record| is_file && !record.target_proof.is_empty())?;
    let Some(checksum) = record.checksums.get(algorithm) else {
        let name = algorithm.name();
        return Some(Err(Error::failed(format!("its receipt has no {name}"))
            .at(key)
            .hint(format!("run the copy with --hash {name}"))));
    };
    let escaped = key.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r");
    // To those tools a lone dash is standard input.
    let name = if key == "-" { "./-" } else { &escaped };
    Some(Ok(format!("{}{}  {name}", if escaped == key { "" } else { "\\" }, checksum.hex())))
}
