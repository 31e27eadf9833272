use std::io::Write;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use rustc_hash::FxHashMap;

use crate::{BlockTime, Catalog, Error, Header, Reader, Request, Result};

const GROUP_ROWS: usize = 1 << 17;

type Number = fn(&Request, &Catalog, &Header) -> Option<u64>;
type Text = for<'a> fn(&Request, &'a Catalog, &'a Header) -> Option<&'a str>;

const TEXTS: [(&str, Text); 6] = [
    ("host", |_, _, header| header.host.name.as_deref()),
    ("kernel", |_, _, header| header.host.kernel.as_deref()),
    ("api", |request, _, _| Some(request.api.name())),
    ("op", |request, _, _| Some(request.op.name())),
    ("path", |request, catalog, _| Some(&catalog[request.file].path)),
    ("thread", |request, catalog, _| Some(&catalog[request.thread].name)),
];

const NUMBERS: [(&str, Number); 18] = [
    ("started_unix_ns", |_, _, header| header.started_unix_ns),
    ("due_ns", |request, _, _| request.due),
    ("submit_ns", |request, _, _| Some(request.submit)),
    ("accept_ns", |request, _, _| request.accept),
    ("complete_ns", |request, _, _| request.complete),
    ("reap_ns", |request, _, _| request.reap),
    ("latency_ns", |request, _, _| request.latency()),
    ("pid", |request, catalog, _| catalog[request.thread].pid.map(u64::from)),
    ("tid", |request, catalog, _| catalog[request.thread].tid.map(u64::from)),
    ("queue", |request, _, _| request.queue.map(|queue| queue.0.into())),
    ("batch", |request, _, _| Some(request.batch)),
    ("offset", |request, _, _| Some(request.offset)),
    ("length", |request, _, _| Some(request.length)),
    ("result", |request, _, _| request.result.map(|result| result as u64)),
    ("flags", |request, _, _| Some(request.flags.bits().into())),
    ("file_system_ns", |request, _, _| request.file_system_ns()),
    ("queue_ns", |request, _, _| request.block.map(BlockTime::queue_ns)),
    ("device_ns", |request, _, _| request.block.map(BlockTime::device_ns)),
];

/// After the numbers, so that no earlier column moves.
const LATER_TEXTS: [(&str, Text); 1] =
    [("container", |request, catalog, _| catalog[request.file].container.as_deref())];

fn failed(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(std::io::Error::other, |cause| *cause).into()
        }
        other => std::io::Error::other(other).into(),
    }
}

pub(super) fn write(header: &Header, reader: &mut Reader, out: impl Write + Send) -> Result<()> {
    let text = |(name, _): &(&str, Text)| format!("optional binary {name} (STRING);");
    let numbers = NUMBERS.iter().map(|(name, _)| format!("optional int64 {name};"));
    let columns: String =
        TEXTS.iter().map(text).chain(numbers).chain(LATER_TEXTS.iter().map(text)).collect();
    let schema =
        parquet::schema::parser::parse_message_type(&format!("message request {{ {columns} }}"))
            .map_err(failed)?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file =
        SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties)).map_err(failed)?;
    let (mut rows, mut more) = (Vec::new(), true);
    while more {
        more = reader.next_chunk()?.map(|chunk| rows.extend_from_slice(chunk.requests)).is_some();
        if rows.len() >= GROUP_ROWS || !more && !rows.is_empty() {
            write_group(&rows, reader.catalog(), header, file.next_row_group().map_err(failed)?)
                .map_err(failed)?;
            rows.clear();
        }
    }
    file.close().map(drop).map_err(failed)
}

fn write_group<W: Write + Send>(
    rows: &[Request],
    catalog: &Catalog,
    header: &Header,
    mut group: SerializedRowGroupWriter<W>,
) -> Result<(), ParquetError> {
    let write_texts = |group: &mut SerializedRowGroupWriter<W>, columns: &[(&str, Text)]| {
        for (_, cell) in columns {
            // Clones share their bytes, so a long path is held once.
            let mut shared = FxHashMap::<&str, ByteArray>::default();
            let cells = rows.iter().map(|row| {
                cell(row, catalog, header)
                    .map(|text| shared.entry(text).or_insert_with(|| text.into()).clone())
            });
            write_column::<ByteArrayType, W>(group, cells)?;
        }
        Ok::<(), ParquetError>(())
    };
    write_texts(&mut group, &TEXTS)?;
    for (_, cell) in NUMBERS {
        write_column::<Int64Type, W>(
            &mut group,
            rows.iter().map(|row| cell(row, catalog, header).map(|number| number as i64)),
        )?;
    }
    write_texts(&mut group, &LATER_TEXTS)?;
    group.close().map(drop)
}

fn write_column<T: DataType, W: Write + Send>(
    group: &mut SerializedRowGroupWriter<W>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<(), ParquetError> {
    let mut present = Vec::new();
    let values: Vec<_> =
        cells.inspect(|cell| present.push(i16::from(cell.is_some()))).flatten().collect();
    let mut column = group
        .next_column()?
        .ok_or_else(|| ParquetError::General("more columns than the schema has".into()))?;
    column.typed::<T>().write_batch(&values, Some(&present), None)?;
    column.close()
}
