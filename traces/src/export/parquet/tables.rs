//! The tables beside that of the requests. Each row names its host and kernel, so that a fleet's files can be read as one.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use crate::graph::queries::{Conversations, Query};
use crate::stats::{Analysis, ReasonShare};
use crate::{Header, Reader};

const GROUP_ROWS: usize = 1 << 16;

type Result<T> = std::result::Result<T, ParquetError>;

enum Cell<Row> {
    Text(fn(&Row) -> Option<&str>),
    Number(fn(&Row) -> Option<u64>),
    Share(fn(&Row) -> f64),
}

type Column<Row> = (&'static str, Cell<Row>);

/// A reason's share of an operation, of the queries, or of other calls.
type Waits = (&'static str, ReasonShare);

const QUERIES: &[Column<Query>] = &[
    ("connection", Cell::Number(|query| Some(query.connection.0.into()))),
    ("arrived_ns", Cell::Number(|query| Some(query.arrived))),
    ("read_ns", Cell::Number(|query| Some(query.read))),
    ("answered_ns", Cell::Number(|query| query.answered)),
    ("latency_ns", Cell::Number(|query| query.latency().filter(|_| !query.overlaps))),
];

const REASONS: &[Column<Waits>] = &[
    ("op", Cell::Text(|(op, _)| Some(op))),
    ("reason", Cell::Text(|(_, own)| Some(own.reason.into()))),
    ("time_ns", Cell::Number(|(_, own)| Some(own.time_ns))),
    ("share", Cell::Share(|(_, own)| own.share)),
    ("usual_share", Cell::Share(|(_, own)| own.usual_share)),
    ("tail_share", Cell::Share(|(_, own)| own.tail_share)),
];

struct Table<'a, Row: 'static, W: Write + Send> {
    header: &'a Header,
    columns: &'static [Column<Row>],
    file: SerializedFileWriter<W>,
}

fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<impl Write + Send>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let cells = Vec::from_iter(cells);
    let levels = Vec::from_iter(cells.iter().map(|cell| i16::from(cell.is_some())));
    let mut column =
        group.next_column()?.ok_or(ParquetError::General("a column too many".into()))?;
    column.typed::<T>().write_batch(
        &Vec::from_iter(cells.into_iter().flatten()),
        Some(&levels),
        None,
    )?;
    column.close()
}

impl<'a, Row, W: Write + Send> Table<'a, Row, W> {
    fn new(header: &'a Header, columns: &'static [Column<Row>], out: W) -> Result<Self> {
        let declared = columns.iter().map(|(name, cell)| match cell {
            Cell::Text(_) => format!("optional binary {name} (STRING);"),
            Cell::Number(_) => format!("optional int64 {name};"),
            Cell::Share(_) => format!("optional double {name};"),
        });
        let schema = parse_message_type(&format!(
            "message row {{ optional binary host (STRING); optional binary kernel (STRING); optional int64 started_unix_ns; {} }}",
            String::from_iter(declared)
        ))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
        Ok(Self { header, columns, file })
    }

    fn append(&mut self, rows: &[Row]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut whole = self.file.next_row_group()?;
        let group = &mut whole;
        for text in [&self.header.host.name, &self.header.host.kernel] {
            let cell = text.as_deref().map(ByteArray::from);
            write_column::<ByteArrayType>(group, rows.iter().map(|_| cell.clone()))?;
        }
        let signed = |number: Option<u64>| number.map(u64::cast_signed);
        write_column::<Int64Type>(group, rows.iter().map(|_| signed(self.header.started_unix_ns)))?;
        for (_, cell) in self.columns {
            let rows = rows.iter();
            match cell {
                Cell::Text(of) => {
                    write_column::<ByteArrayType>(group, rows.map(|row| of(row).map(Into::into)))
                }
                Cell::Number(of) => {
                    write_column::<Int64Type>(group, rows.map(|row| signed(of(row))))
                }
                Cell::Share(of) => write_column::<DoubleType>(group, rows.map(|row| Some(of(row)))),
            }?;
        }
        whole.close().map(drop)
    }
}

pub fn queries(header: &Header, reader: &mut Reader, out: impl Write + Send) -> Result<()> {
    let mut table = Table::new(header, QUERIES, out)?;
    let (mut conversations, mut rows) = (Conversations::of(header), Vec::new());
    while let Some(chunk) =
        reader.next_chunk().map_err(|error| ParquetError::External(error.into()))?
    {
        rows.extend(chunk.turns.iter().filter_map(|turn| conversations.take(turn).1));
        if rows.len() >= GROUP_ROWS {
            table.append(&std::mem::take(&mut rows))?;
        }
    }
    rows.extend(conversations.finish());
    table.append(&rows)?;
    table.file.close().map(drop)
}

pub fn reasons(analysis: &Analysis, out: impl Write + Send) -> Result<()> {
    let mut table = Table::new(&analysis.header, REASONS, out)?;
    let mut rows = Vec::new();
    let mut add =
        |op, shares: &[ReasonShare]| rows.extend(shares.iter().map(|own| (op, own.clone())));
    if let Some(queries) = &analysis.queries {
        add("query", &queries.reasons);
    }
    if let Some(reasons) = &analysis.reasons {
        for (op, shares) in &reasons.by_op {
            add(op.name(), shares);
        }
        add("other", &reasons.other_calls);
    }
    table.append(&rows)?;
    table.file.close().map(drop)
}
