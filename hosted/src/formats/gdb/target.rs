//! What a stub says of its target: the architecture, the registers and the CPUs.

use anyhow::{Context, Result, bail, ensure};
use hashbrown::HashMap;
use quick_xml::events::{BytesStart, Event};

use super::connection::Connection;
use super::packet::unescaped;
use crate::text::clean;

const MAX_CPUS: usize = 512;
const MAX_FILES: usize = 64;
const MAX_FILE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct Register {
    pub number: u32,
    /// Where it lies among all registers, in the order of their numbers.
    pub offset: usize,
    pub bytes: usize,
}

/// A CPU, as the stub knows it.
pub struct Thread {
    /// Empty if the stub has one CPU and does not name it.
    pub id: String,
    pub process: Option<u64>,
    pub number: Option<u64>,
}

impl Thread {
    /// `id` is `THREAD` or `pPROCESS.THREAD`.
    fn new(id: &str) -> Self {
        let parts = id.strip_prefix('p').and_then(|rest| rest.split_once('.'));
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        let process = parts.and_then(|(process, _)| number(process));
        Self { id: id.into(), process, number: number(parts.map_or(id, |(_, thread)| thread)) }
    }

    /// The request that makes later ones be about it.
    pub fn selection(&self) -> Option<String> {
        (!self.id.is_empty()).then(|| format!("Hg{}", self.id))
    }
}

/// CPUs of one kind. There is at least one.
pub struct Cluster {
    /// As GDB calls it, such as `i386:x86-64`.
    pub architecture: String,
    /// By their names in lower case.
    pub registers: HashMap<String, Register>,
    pub threads: Vec<Thread>,
}

/// The files of a description, as far as they have been read.
#[derive(Default)]
struct Files {
    count: usize,
    architecture: String,
    /// Each one's number, name and bits.
    registers: Vec<(u32, String, u64)>,
}

/// Each process has a description of its own.
pub fn clusters(stub: &mut Connection, mut all: Vec<Thread>) -> Result<Vec<Cluster>> {
    let mut clusters = Vec::new();
    while let Some(first) = all.first() {
        first.selection().map(|request| stub.ask(&request)).transpose()?;
        let process = first.process;
        let threads = all.extract_if(.., |thread| thread.process == process).collect();
        let mut files = Files::default();
        files.read(stub, "target.xml")?;
        files.registers.sort_by_key(|(number, ..)| *number);
        let (mut registers, mut offset) = (HashMap::new(), 0_usize);
        for (number, name, bits) in files.registers {
            let bytes = usize::try_from(bits.div_ceil(8)).unwrap_or(usize::MAX);
            registers.entry(name.to_lowercase()).or_insert(Register { number, offset, bytes });
            offset = offset.saturating_add(bytes);
        }
        clusters.push(Cluster { architecture: files.architecture, registers, threads });
    }
    Ok(clusters)
}

impl Files {
    fn read(&mut self, stub: &mut Connection, name: &str) -> Result<()> {
        self.count += 1;
        ensure!(self.count <= MAX_FILES, "its target description has over {MAX_FILES} files");
        let text = download(stub, name)?;
        self.parse(stub, &text).with_context(|| format!("its {} is malformed", clean(name)))
    }

    fn parse(&mut self, stub: &mut Connection, text: &[u8]) -> Result<()> {
        let mut xml = quick_xml::Reader::from_str(str::from_utf8(text)?);
        let mut is_in_architecture = false;
        loop {
            match xml.read_event()? {
                Event::Start(tag) | Event::Empty(tag) => match tag.local_name().as_ref() {
                    "architecture" => is_in_architecture = true,
                    "include" => self.read(stub, &attribute(&tag, "href")?)?,
                    "reg" => {
                        let next = self.registers.last().map_or(0, |last| last.0.wrapping_add(1));
                        let number = attribute(&tag, "regnum").map_or(Ok(next), |it| it.parse())?;
                        let bits = attribute(&tag, "bitsize")?.parse()?;
                        self.registers.push((number, attribute(&tag, "name")?, bits));
                    }
                    _ => {}
                },
                Event::Text(text) if std::mem::take(&mut is_in_architecture) => {
                    self.architecture = clean(text.trim());
                }
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    }
}

fn attribute(tag: &BytesStart<'_>, name: &str) -> Result<String> {
    let found =
        tag.try_get_attribute(name)?.with_context(|| format!("an element lacks `{name}`"))?;
    Ok(found.value.into_owned())
}

fn download(stub: &mut Connection, name: &str) -> Result<Vec<u8>> {
    ensure!(!name.contains(['$', '#', ':']), "`{}` is no name for a file", clean(name));
    let mut text = Vec::new();
    loop {
        let reply = stub.ask(&format!("qXfer:features:read:{name}:{:x},ffb", text.len()))?;
        let (is_last, part) = match &reply[..] {
            [b'l', part @ ..] => (true, part),
            [b'm', part @ ..] if !part.is_empty() && text.len() < MAX_FILE_BYTES => (false, part),
            _ => bail!("it does not give its registers ({})", clean(name)),
        };
        text.extend(unescaped(part));
        if is_last {
            return Ok(text);
        }
    }
}

pub fn threads(stub: &mut Connection) -> Result<Vec<Thread>> {
    let (mut threads, mut reply) = (Vec::new(), stub.ask("qfThreadInfo")?);
    while let [b'm', listed @ ..] = &reply[..] {
        threads.extend(listed.split(|byte| *byte == b',').map(|id| Thread::new(&clean(id))));
        ensure!(threads.len() <= MAX_CPUS, "it has over {MAX_CPUS} CPUs, which is the limit");
        reply = stub.ask("qsThreadInfo")?;
    }
    if threads.is_empty() {
        threads.push(Thread::new(""));
    }
    Ok(threads)
}
