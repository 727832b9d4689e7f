//! A process's `maps` file.

use perfmon_core::record::Image;

/// The executable mappings of the process `space`.
pub fn images(space: u64, text: &[u8]) -> impl Iterator<Item = Image<'_>> {
    text.split(|byte| *byte == b'\n').filter_map(move |line| {
        let mut columns = line.splitn(6, |byte| *byte == b' ');
        let mut column = || std::str::from_utf8(columns.next()?).ok();
        let (range, permissions, offset, _device, _inode) =
            (column()?, column()?, column()?, column()?, column()?);
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = range.split_once('-')?;
        let (start, end, offset) = (hex(start)?, hex(end)?, hex(offset)?);
        let name = columns
            .next()
            .map(<[u8]>::trim_ascii_start)
            .filter(|name| !name.is_empty())
            .unwrap_or(b"//anon");
        permissions.contains('x').then_some(Image::new(
            Some(space),
            start,
            end.checked_sub(start)?,
            Some(offset),
            name,
            &[],
        ))
    })
}
