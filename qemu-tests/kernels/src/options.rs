//! `name=value` words on QEMU's `-append` line.

pub fn option(name: &str) -> Option<&'static str> {
    crate::command_line().split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

pub fn number(name: &str, default: usize) -> usize {
    option(name).map_or(default, |text| text.parse().expect("a number"))
}
