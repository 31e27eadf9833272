//! Writes a trace in other tools' formats.

pub(crate) mod csv;
mod fio;
mod folded;
#[cfg(feature = "parquet")]
mod parquet;
mod perfetto;
mod perfetto_context;

use std::io::{BufWriter, Write};

pub use self::fio::{IologFiles, fits_iolog};
use crate::{Caveats, Note, Reader, Result, Trace};

/// A format to export to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// A row for each request. Importing it gives the same requests.
    Csv,
    /// A version 3 iolog for fio's `--read_iolog`, on [numbered files](IologFiles::Numbered).
    Fio,
    /// JSON for the Perfetto UI.
    Perfetto,
    /// A row for each request, with the host and kernel. Needs the `parquet` feature.
    Parquet,
    /// Parquet, with a row for each query.
    #[strum(serialize = "parquet-queries")]
    ParquetQueries,
    /// Parquet, with a row for each reason that each operation, and the queries, waited for.
    #[strum(serialize = "parquet-reasons")]
    ParquetReasons,
    /// The application's [stacks](crate::CallStack), folded for a flame graph.
    Folded,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it is no text.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Parquet | Self::ParquetQueries | Self::ParquetReasons)
    }
}

/// Streams `trace` to `out`. Returns what the trace lacks, and what the format could not hold.
pub fn export(trace: &Trace, format: Format, out: impl Write + Send) -> Result<Caveats> {
    let reader = match format {
        Format::Perfetto => trace.reader().with_dependencies(),
        Format::Folded => trace.reader().with_wake_ups(),
        _ => trace.reader(),
    };
    stream(reader, out, |reader, out| match format {
        Format::Folded => folded::write(reader, out),
        Format::Csv => csv::write(reader, out).map(|()| Vec::new()),
        Format::Fio => fio::write(reader, IologFiles::Numbered, out),
        Format::Perfetto => perfetto::write(trace.header(), reader, out).map(|()| Vec::new()),
        #[cfg(feature = "parquet")]
        Format::Parquet => parquet::write(trace.header(), reader, out).map(|()| Vec::new()),
        #[cfg(feature = "parquet")]
        Format::ParquetQueries => parquet::tables::queries(trace.header(), reader, out)
            .map_err(parquet::failed)
            .map(|()| Vec::new()),
        #[cfg(feature = "parquet")]
        Format::ParquetReasons => {
            let analysis = crate::stats::Analysis::of(trace)?;
            parquet::tables::reasons(&analysis, out).map_err(parquet::failed)?;
            Ok(analysis
                .warnings()
                .into_iter()
                .map(|text| Note { warning: true, ..Note::new(text) })
                .collect())
        }
        #[cfg(not(feature = "parquet"))]
        Format::Parquet | Format::ParquetQueries | Format::ParquetReasons => {
            Err(crate::Error::NoParquet)
        }
    })
}

/// The same for an iolog, with a choice of the files that it names.
pub fn export_iolog(trace: &Trace, files: IologFiles, out: impl Write) -> Result<Caveats> {
    stream(trace.reader(), out, |reader, out| fio::write(reader, files, out))
}

fn stream<W: Write>(
    mut reader: Reader,
    out: W,
    write: impl FnOnce(&mut Reader, &mut BufWriter<W>) -> Result<Vec<Note>>,
) -> Result<Caveats> {
    let mut out = BufWriter::with_capacity(1 << 18, out);
    let dropped = write(&mut reader, &mut out)?;
    out.flush()?;
    let mut caveats = reader.into_parts().1;
    for note in &dropped {
        caveats.add_note(note);
    }
    Ok(caveats)
}
