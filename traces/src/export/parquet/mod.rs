//! Parquet. Whichever thread fills a group of rows encodes it, while the others fill the next.

mod columns;
pub(super) mod tables;

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::errors::ParquetError;
use parquet::file::properties::{WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use rustc_hash::FxHashMap;

use self::columns::{ALL_DIFFERENT, Cells, Group};
use crate::reader::parallel::Stage;
use crate::{Error, Header, Reader, Result, limits};

const GROUP_ROWS: usize = 1 << 17;
const _: () = assert!(GROUP_ROWS >= limits::CHUNK_ROWS, "a chunk ends at most one group");
const TEXTS_AT_ONCE: usize = 1024;

type Encoded = (Bytes, ColumnCloseResult);

pub(super) fn failed(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => match cause.downcast() {
            Ok(own) => *own,
            Err(cause) => {
                cause.downcast().map_or_else(std::io::Error::other, |cause| *cause).into()
            }
        },
        other => std::io::Error::other(other).into(),
    }
}

struct Form {
    schema: SchemaDescriptor,
    properties: WriterPropertiesPtr,
}

/// One thread's.
#[derive(Default)]
struct Encoder {
    group: Group,
    /// The group's place in the file, if it is ready.
    number: Option<u64>,
    /// By column and number of rows: the latest that had one value throughout, as most do.
    constants: FxHashMap<(usize, usize), (Cells, Encoded)>,
}

impl Encoder {
    fn encode(&mut self, form: &Form) -> Result<Vec<Encoded>, ParquetError> {
        let mut columns = Vec::new();
        for (index, cells) in self.group.columns().enumerate() {
            let (key, constant) = ((index, cells.levels.len()), cells.constant());
            let known = self.constants.get(&key).filter(|own| Some(&own.0) == constant.as_ref());
            let encoded = match known {
                Some((_, encoded)) => encoded.clone(),
                None => encode_column(cells, form.schema.column(index), form)?,
            };
            self.constants.extend(constant.map(|cell| (key, (cell, encoded.clone()))));
            columns.push(encoded);
        }
        self.group.clear();
        Ok(columns)
    }
}

fn encode_column(
    Cells { levels, values, texts }: &Cells,
    column: ColumnDescPtr,
    form: &Form,
) -> Result<Encoded, ParquetError> {
    let mut bytes = TrackedWrite::new(Vec::new());
    let pages = Box::new(SerializedPageWriter::new(&mut bytes));
    let mut writer = get_column_writer(column, form.properties.clone(), pages);
    match &mut writer {
        ColumnWriter::Int64ColumnWriter(writer) => {
            writer.write_batch(values, Some(levels), None)?;
        }
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            let mut places = values.iter();
            for levels in levels.chunks(TEXTS_AT_ONCE) {
                let own = places.by_ref().take(levels.iter().filter(|&&level| level > 0).count());
                let own = Vec::from_iter(own.map(|&place| texts[place as usize].clone()));
                writer.write_batch(&own, Some(levels), None)?;
            }
        }
        _ => return Err(ParquetError::General("a column is neither text nor a number".into())),
    }
    let closed = writer.close()?;
    Ok((bytes.into_inner()?.into(), closed))
}

fn append(
    file: &mut SerializedFileWriter<impl Write + Send>,
    columns: Vec<Encoded>,
) -> Result<(), ParquetError> {
    let mut group = file.next_row_group()?;
    for (bytes, closed) in columns {
        group.append_column(&bytes, closed)?;
    }
    group.close().map(drop)
}

pub(super) fn write(header: &Header, reader: &mut Reader, out: impl Write + Send) -> Result<()> {
    let schema = Arc::new(parse_message_type(&columns::schema()).map_err(failed)?);
    let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    for name in ALL_DIFFERENT {
        properties = properties.set_column_dictionary_enabled(name.into(), false);
    }
    let properties = Arc::new(properties.build());
    let file = SerializedFileWriter::new(out, schema.clone(), properties.clone());
    let file = Stage::new(file.map_err(failed)?);
    let form = &Form { schema: SchemaDescriptor::new(schema), properties };

    let (mut filling, mut numbers) = (Encoder::default(), 0..);
    reader.in_parallel(
        |chunk, own: &mut Encoder| {
            let room = GROUP_ROWS - filling.group.rows();
            let (last, first) = chunk.requests.split_at(room.min(chunk.requests.len()));
            filling.group.add(last, chunk.catalog, header);
            if filling.group.rows() == GROUP_ROWS {
                std::mem::swap(&mut filling.group, &mut own.group);
                own.number = numbers.next();
            }
            filling.group.add(first, chunk.catalog, header);
            Ok(())
        },
        |turn, _, own| {
            let Some(number) = own.number.take() else { return Ok(()) };
            let columns = own.encode(form).map_err(failed)?;
            file.try_visit(turn.numbered(number), |file| append(file, columns).map_err(failed))
        },
    )?;
    let mut file = file.into_inner();
    if filling.group.rows() > 0 {
        filling.encode(form).and_then(|columns| append(&mut file, columns)).map_err(failed)?;
    }
    file.close().map(drop).map_err(failed)
}
