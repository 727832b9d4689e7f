//! What a stub says of its target: the architecture, the registers and the CPUs.

use anyhow::{Context, Result, bail, ensure};
use hashbrown::HashMap;
use quick_xml::events::{BytesStart, Event};

use super::connection::Connection;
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

#[derive(Default)]
pub struct Target {
    /// As GDB calls it, such as `i386:x86-64`.
    pub architecture: String,
    pub registers: HashMap<String, Register>,
    /// The stub's name for each CPU.
    pub threads: Vec<String>,
}

/// The files of a description, as far as they have been read.
#[derive(Default)]
struct Files {
    count: usize,
    architecture: String,
    /// Each one's number, name and bits.
    registers: Vec<(u32, String, u16)>,
}

impl Target {
    pub fn read(stub: &mut Connection) -> Result<Self> {
        stub.ask("qSupported")?;
        let mut files = Files::default();
        files.read(stub, "target.xml")?;
        files.registers.sort_by_key(|(number, ..)| *number);
        let (mut registers, mut offset) = (HashMap::new(), 0);
        for (number, name, bits) in files.registers {
            let bytes = usize::from(bits / 8);
            registers.entry(name).or_insert(Register { number, offset, bytes });
            offset += bytes;
        }
        Ok(Self { architecture: files.architecture, registers, threads: threads(stub)? })
    }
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
    const ESCAPE: u8 = b'}';
    ensure!(!name.contains(['$', '#', ':']), "`{}` is no name for a file", clean(name));
    let mut text = Vec::new();
    loop {
        let reply = stub.ask(&format!("qXfer:features:read:{name}:{:x},ffb", text.len()))?;
        let (is_last, part) = match &reply[..] {
            [b'l', part @ ..] => (true, part),
            [b'm', part @ ..] if !part.is_empty() && text.len() < MAX_FILE_BYTES => (false, part),
            _ => bail!("it does not give its registers ({}), as QEMU does", clean(name)),
        };
        let mut bytes = part.iter().copied();
        while let Some(byte) = bytes.next() {
            text.push(if byte == ESCAPE { bytes.next().unwrap_or(0) ^ 0x20 } else { byte });
        }
        if is_last {
            return Ok(text);
        }
    }
}

fn threads(stub: &mut Connection) -> Result<Vec<String>> {
    let (mut threads, mut reply) = (Vec::new(), stub.ask("qfThreadInfo")?);
    while let [b'm', listed @ ..] = &reply[..] {
        threads.extend(listed.split(|byte| *byte == b',').map(clean));
        ensure!(threads.len() <= MAX_CPUS, "it has over {MAX_CPUS} CPUs, which is the limit");
        reply = stub.ask("qsThreadInfo")?;
    }
    ensure!(!threads.is_empty(), "it lists no CPU");
    Ok(threads)
}
