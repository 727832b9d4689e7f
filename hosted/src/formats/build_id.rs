//! GNU build ids, of ELF files and of the running Linux kernel.

/// The build id of the ELF file at `path`, without keeping it open.
#[cfg(target_os = "linux")]
pub fn of_file(path: &[u8]) -> Option<Vec<u8>> {
    use crate::os::files::path_of;
    use crate::os::inputs::open_regular;
    let file = object::ReadCache::new(open_regular(path_of(path)).ok()?);
    Some(object::Object::build_id(&object::File::parse(&file).ok()?).ok()??.into())
}

/// The running kernel's build id, from its notes.
pub fn of_running_kernel() -> Option<Vec<u8>> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let mut input = crate::formats::perf::fields::Fields(&notes);
    loop {
        let (name_len, len, kind) = (input.u32()? as usize, input.u32()? as usize, input.u32()?);
        let (name, content) =
            (input.bytes(name_len.next_multiple_of(4))?, input.bytes(len.next_multiple_of(4))?);
        if name == b"GNU\0" && kind == object::elf::NT_GNU_BUILD_ID.0 {
            return Some(content[..len].into());
        }
    }
}
