//! A file's text, and errors that point into it.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use stook_core::Invalid;

use super::{
    json, limits,
    value::{Syntax, Value},
    yaml,
};
use crate::exit::bad_input;

const GZIP: &[u8] = &[0x1f, 0x8b];

pub struct Source {
    name: String,
    pub text: String,
}

pub fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// Standard input can stand for only one of a command's files.
pub fn at_most_one_standard_input(paths: [Option<&Path>; 2]) -> anyhow::Result<()> {
    if paths.into_iter().all(|path| path.is_some_and(is_standard_input)) {
        return Err(bad_input("only one file can be `-`, standard input"));
    }
    Ok(())
}

impl Source {
    /// `-` is standard input. The file may be compressed with gzip.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let name = if is_standard_input(path) { "standard input".into() } else { path.display().to_string() };
        let bytes = read_bytes(path).map_err(|error| bad_input(format!("cannot read {name}: {error}")))?;
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let source = Self { name, text: text.into_owned() };
        if is_malformed {
            let offset = source.text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
            return Err(source.fault(offset, format!("this is not {} text; save the file as UTF-8", encoding.name())));
        }
        Ok(source)
    }

    /// Reads the text as one JSON or YAML document.
    pub fn decode<T>(&self, decode: impl FnOnce(&Value) -> Result<T, Invalid>) -> anyhow::Result<T> {
        // YAML includes JSON, but is many times slower to parse.
        let root =
            if json::is_valid(&self.text) { json::parse(&self.text, &self.text) } else { yaml::parse(&self.text) };
        self.decode_parsed(root, decode)
    }

    pub(super) fn decode_parsed<T>(
        &self,
        root: Result<Value, Syntax>,
        decode: impl FnOnce(&Value) -> Result<T, Invalid>,
    ) -> anyhow::Result<T> {
        let root = root.map_err(|syntax| self.fault(syntax.offset, syntax.problem))?;
        decode(&root).map_err(|invalid| self.fault(root.locate(&invalid.field), invalid))
    }

    /// An error about the line that holds the byte at `offset`.
    pub fn fault(&self, offset: usize, problem: impl std::fmt::Display) -> anyhow::Error {
        let line = self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        bad_input(format!("{}, line {line}: {problem}", self.name))
    }

    /// An error about the line on which `part`, a slice of the text, starts.
    pub fn fault_at(&self, part: &str, problem: impl std::fmt::Display) -> anyhow::Error {
        self.fault(self.offset(part), problem)
    }

    pub fn offset(&self, part: &str) -> usize {
        json::offset(&self.text, part)
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("it passes the limit of {} MiB", limits::BYTES >> 20));
    let (mut reader, size): (Box<dyn Read>, _) = if is_standard_input(path) {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len() as usize;
        (Box::new(file), size)
    };
    if size > limits::BYTES {
        return Err(too_large());
    }
    let read = |reader: &mut dyn Read| {
        let mut bytes = Vec::with_capacity(size);
        reader.take(limits::BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > limits::BYTES { Err(too_large()) } else { Ok(bytes) }
    };
    let bytes = read(&mut reader)?;
    if bytes.starts_with(GZIP) { read(&mut flate2::bufread::MultiGzDecoder::new(&bytes[..])) } else { Ok(bytes) }
}
