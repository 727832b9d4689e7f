use std::ops::Range;

use super::*;
use crate::channel::{Fingerprint, PAGE_BYTES};

const LINKED: u64 = 0x10_0000;

fn random_code(seed: u64, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u8(..)).collect()
}

fn file(code: &[u8]) -> File {
    let (pieces, relocated) = (vec![(LINKED, &*code.to_vec().leak())], Box::new(Vec::new));
    File { pieces, is_relocatable: false, relocated, trust: Trust::Found }
}

fn changed(code: &[u8], bytes: Range<usize>) -> Vec<u8> {
    let mut code = code.to_vec();
    code[bytes].iter_mut().for_each(|byte| *byte = !*byte);
    code
}

struct Guest {
    pages: Pages,
    verdicts: Verdicts,
}

impl Guest {
    fn with(files: impl IntoIterator<Item = File>) -> Self {
        Self { pages: Pages::new(files.into_iter().collect()), verdicts: Verdicts::default() }
    }

    /// Runs the pages of `memory` in order, each called by the one before.
    fn run(&mut self, address: u64, memory: &[u8], is_user: bool) -> Vec<PageId> {
        let mut ids = Vec::new();
        for (address, bytes) in (address..).step_by(PAGE_BYTES).zip(memory.chunks(PAGE_BYTES)) {
            let mut page = [0; PAGE_BYTES];
            page[..bytes.len()].copy_from_slice(bytes);
            let id = self.pages.identify(address, Some(Fingerprint::of(&page)));
            ids.last().into_iter().for_each(|caller| self.pages.witness_call(*caller, id));
            ids.push(self.pages.witness(id, is_user));
        }
        ids
    }

    /// The file and the bias of each.
    fn places(&mut self, ids: &[PageId]) -> Vec<Option<(usize, u64)>> {
        self.verdicts.revise(&self.pages, Sight::Whole);
        ids.iter().map(|id| self.verdicts.parts(*id).first().map(|it| (it.file, it.bias))).collect()
    }
}

#[test]
fn a_file_is_found_wherever_it_is_mapped() {
    let code = [random_code(1, 100_000), vec![0x90; 2 * PAGE_BYTES + 8]].concat();
    let mut guest = Guest::with([file(&random_code(2, 5000)), file(&code)]);
    for bias in [0, 0xffff_ffff_8123_4000, 0u64.wrapping_sub(LINKED)] {
        let ids = guest.run(LINKED.wrapping_add(bias), &code, false);
        assert_eq!(guest.places(&ids), vec![Some((1, bias)); ids.len()]);
    }
}

#[test]
fn a_kernel_may_patch_itself_and_a_program_may_not() {
    let code = random_code(1, 2 * PAGE_BYTES);
    for (is_user, second) in [(false, Some((0, 0))), (true, None)] {
        let mut guest = Guest::with([file(&code)]);
        let ids = guest.run(LINKED, &changed(&code, 5000..5100), is_user);
        assert_eq!(guest.places(&ids), [Some((0, 0)), second]);
    }
}

#[test]
fn another_build_is_not_believed_even_where_it_agrees() {
    let code = random_code(1, 3 * PAGE_BYTES);
    let grown = [&code[..5000], &[1, 2, 3, 4], &code[5000..]].concat();
    for ran in [grown, changed(&code, 100..101)] {
        let mut guest = Guest::with([file(&code)]);
        let ids = guest.run(LINKED, &ran, false);
        assert_eq!(guest.places(&ids[..3]), [None; 3]);
        assert_eq!(guest.verdicts.other_builds, [0]);

        let mut guest = Guest::with([file(&code), file(&ran)]);
        let ids = guest.run(LINKED, &ran, false);
        assert_eq!(guest.places(&ids[..3]), [Some((1, 0)); 3]);
    }
}

#[test]
fn a_page_that_two_running_programs_share_is_given_to_neither() {
    let one = random_code(1, 2 * PAGE_BYTES);
    let other = changed(&one, 9..10);
    let mut guest = Guest::with([file(&one), file(&other)]);
    let first = guest.run(LINKED, &one, true);
    assert_eq!(guest.places(&first), [Some((0, 0)); 2]);
    let second = guest.run(LINKED, &other, true);
    assert_eq!(guest.places(&second), [Some((1, 0)), None]);

    let mut spaces = Spaces::default();
    let taken = [&first, &second, &first].map(|stack| spaces.of_stack(&guest.pages, stack.clone()));
    assert_eq!(taken, [0, 1, 0]);
}

#[test]
fn a_module_lies_anywhere_and_its_relocations_do_not_count() {
    let code = random_code(1, 600);
    let relocated = || (0..20).map(|it| LINKED + 24 * it..LINKED + 24 * it + 4).collect();
    let module = File { is_relocatable: true, relocated: Box::new(relocated), ..file(&code) };
    let loaded = (0..20).fold(code, |code, it| changed(&code, 24 * it..24 * it + 4));
    let mut guest = Guest::with([module]);
    let ids = guest.run(0x7000, &[random_code(2, 0x134), loaded].concat(), false);
    assert_eq!(guest.places(&ids), [Some((0, 0x7134u64.wrapping_sub(LINKED)))]);
}

#[test]
fn a_fingerprint_stays_as_traces_have_it() {
    let page = std::array::from_fn(|index| index as u8);
    let bytes = Fingerprint::of(&page).to_bytes();
    assert_eq!(bytes[..4], [179, 233, 244, 76]);
    assert_eq!(Fingerprint::from_bytes(&bytes), Some(Fingerprint::of(&page)));
}
