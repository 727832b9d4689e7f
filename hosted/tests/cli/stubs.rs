//! `perfmon sample` against stubs that are not QEMU's, and against those that misbehave.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::sync::mpsc::{Receiver, channel};

use perfmon_core::record::Arch;

use crate::made_up_elf::program;
use crate::support::{Ran, perfmon, records, report};

const DESCRIPTION: &str = r#"l<target><architecture>aarch64</architecture>
    <reg name="sp" bitsize="64"/><reg name="pc" bitsize="64"/><reg name="cpsr" bitsize="32"/></target>"#;

fn packet(body: &str) -> Vec<u8> {
    format!("+${body}#{:02x}", body.bytes().fold(0, u8::wrapping_add)).into()
}

/// Runs of four to six are shortened, as the protocol allows.
fn with_runs(text: &str) -> String {
    let runs = text.as_bytes().chunk_by(|one, next| one == next).flat_map(|run| run.chunks(6));
    let runs = runs.flat_map(|run| match run.len() {
        ..4 => run.to_vec(),
        len => vec![run[0], b'*', 28 + len as u8],
    });
    String::from_utf8(runs.collect()).unwrap()
}

fn digits(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What a stub with one CPU at 0x1234 and no monitor answers.
fn sound_answer(request: &str) -> Vec<u8> {
    packet(match request {
        "c" => return b"+".into(),
        "\x03" => "T02",
        "g" => "0080000000000000341200000000000085000000",
        "qfThreadInfo" => "m1",
        "qsThreadInfo" => "l",
        "Hg1" | "D" => "OK",
        _ if request.starts_with("qXfer") => DESCRIPTION,
        _ => "",
    })
}

/// Serves one client, and passes on its requests. `answer` is told how often the guest was paused.
fn serve(
    socket: impl Read + Write + Send + 'static,
    answer: impl Fn(&str, u32) -> Option<Vec<u8>> + Send + 'static,
    seen: &std::sync::mpsc::Sender<String>,
) {
    let (mut socket, mut pauses) = (BufReader::new(socket), 0);
    let mut request = Vec::new();
    let mut byte = [0];
    while socket.read_exact(&mut byte).is_ok() {
        request.extend(Some(byte[0]).filter(|byte| *byte != b'+' && *byte != b'$'));
        let text = match &request[..] {
            [byte @ (3 | b'-')] => char::from(*byte).into(),
            [body @ .., b'#', _, _] => String::from_utf8_lossy(body).into_owned(),
            _ => continue,
        };
        request.clear();
        pauses += u32::from(text == "\x03");
        let answer = answer(&text, pauses);
        let _ = seen.send(text);
        if answer.is_none_or(|answer| socket.get_mut().write_all(&answer).is_err()) {
            return;
        }
    }
}

struct Sampled {
    ran: Ran,
    folder: tempfile::TempDir,
    requests: Receiver<String>,
}

fn sample(answer: impl Fn(&str, u32) -> Option<Vec<u8>> + Send + 'static) -> Sampled {
    sample_with("--timeout 60 -F 200", answer)
}

fn sample_with(
    flags: &str,
    answer: impl Fn(&str, u32) -> Option<Vec<u8>> + Send + 'static,
) -> Sampled {
    let (folder, (seen, requests)) = (tempfile::tempdir().unwrap(), channel());
    let (socket, trace) = (folder.path().join("gdb"), folder.path().join("trace"));
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || serve(listener.accept().unwrap().0, answer, &seen));
    Sampled {
        ran: perfmon(
            &format!("sample --method pause {flags} --gdb {{}} -o {{}}"),
            &[&socket, &trace],
        ),
        folder,
        requests,
    }
}

#[test]
fn a_stub_on_a_port_is_sampled_until_it_ends_and_never_written_to() {
    let (listener, (seen, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = listener.local_addr().unwrap();
    let answer = |request: &str, pauses| {
        Some(if pauses > 20 { packet("W00") } else { sound_answer(request) })
    };
    std::thread::spawn(move || {
        let socket = listener.accept().unwrap().0;
        socket.set_nodelay(true).unwrap();
        serve(socket, answer, &seen)
    });
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace");
    perfmon(&format!("sample --method pause -F 100 --gdb {address} -o {{}}"), &[&trace])
        .ends(0, "cannot tell RAM from devices");
    let samples = records(&trace, "sample");
    assert_eq!(samples.len(), 20);
    assert!(samples.iter().all(|sample| sample["weight"].as_u64() >= Some(4_000_000)));
    assert!(
        samples
            .iter()
            .all(|it| it["pc"] == "0x1234" && it["masked"] == true && it["privilege"] == "kernel")
    );
    assert!(requests.iter().all(|request| !request.starts_with(['m', 'M', 'G', 'P', 'X', 'Z'])));
    assert!(perfmon("report {}", &[&trace]).ok().out.contains("a debugger's GDB stub"));
}

#[test]
fn an_absent_stub_and_a_command_that_opens_none_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let [socket, trace] = ["nosuch", "trace"].map(|name| folder.path().join(name));
    perfmon("sample --method pause --gdb {} -o {}", &[&socket, &trace])
        .ends(1, "start QEMU with -s");
    perfmon("sample --method pause -o {} -- true", &[&trace]).ends(1, "add --gdb localhost:1234");
    perfmon("sample --method pause --gdb {} -o {} -- false", &[&socket, &trace])
        .ends(1, "the command did not open it");
    perfmon("sample --method pause --gdb nonsense", &[]).ends(2, "expected HOST:PORT");
    assert!(!trace.exists());
}

#[test]
fn a_busy_stub_is_named_and_left_a_request_to_let_the_guest_go() {
    let Sampled { ran, requests, .. } = sample(|_, _| Some(Vec::new()));
    ran.ends(1, "is another debugger attached");
    assert_eq!(requests.iter().last().unwrap(), "D;1");
}

#[test]
fn a_description_that_makes_no_sense_is_refused() {
    let endless = format!("m{}", " ".repeat(4000));
    for (description, message) in [
        ("", "does not give its registers"),
        (&*endless, "does not give its registers"),
        ("l<target><architecture>m68k</architecture></target>", "its architecture is `m68k`"),
        ("l<architecture>aarch64</architecture>", "lacks the register pc"),
        (r#"l<xi:include href="target.xml"/>"#, "over 64 files"),
        (r#"l<reg name="pc" bitsize="many"/>"#, "is malformed"),
    ] {
        let description = packet(description);
        let answer = move |request: &str, _| {
            Some(if request.starts_with("qXfer") {
                description.clone()
            } else {
                sound_answer(request)
            })
        };
        sample(answer).ran.ends(1, message);
    }
}

#[test]
fn what_was_sampled_is_kept_when_a_stub_goes_wrong() {
    for (wrong, status, message) in [
        (
            Some(b"HTTP/1.1 400 \x1b[31mBad Request".to_vec()),
            1,
            "not of GDB's protocol: `HTTP/1.1 400 \\u{1b}",
        ),
        (Some(b"$OK#00".into()), 1, "wrong checksum"),
        (Some(packet("OK")), 1, "not of GDB's protocol"),
        (Some([b"$", &[b'0'; 2 << 20][..]].concat()), 1, "over 1 MiB"),
        (Some(packet("Fwrite,1,0,1")), 1, "-semihosting-config target=native"),
        (Some(Vec::new()), 1, "it gave no answer in 5s"),
        (None, 0, "saved"),
    ] {
        let answer = move |request: &str, pauses| {
            if pauses > 5 { wrong.clone() } else { Some(sound_answer(request)) }
        };
        let Sampled { ran, folder, .. } = sample(answer);
        ran.ends(status, message);
        assert_eq!(report(&folder.path().join("trace"))["samples"], 5, "{message}");
    }
}

#[test]
fn a_register_that_is_not_read_may_have_any_size() {
    let description =
        DESCRIPTION.replace("</target>", r#"<reg name="za" bitsize="68719476736"/></target>"#);
    let Sampled { ran, folder, .. } = sample(move |request, pauses| match request {
        _ if request.starts_with("qXfer") => Some(packet(&description)),
        _ => (pauses <= 3).then(|| sound_answer(request)),
    });
    ran.ends(0, "saved");
    assert_eq!(report(&folder.path().join("trace"))["samples"], 3);
}

#[test]
fn a_damaged_packet_is_sent_again_either_way() {
    let has_refused = std::sync::atomic::AtomicBool::new(false);
    let Sampled { ran, folder, .. } = sample(move |request, pauses| match (request, pauses) {
        ("g", 2) => Some(b"+$00#00".into()),
        ("-", _) => Some(sound_answer("g")),
        ("g", 3) if !has_refused.swap(true, std::sync::atomic::Ordering::Relaxed) => {
            Some(b"-".into())
        }
        _ => (pauses <= 4).then(|| sound_answer(request)),
    });
    ran.ends(0, "saved");
    assert_eq!(report(&folder.path().join("trace"))["samples"], 4);
}

#[test]
fn a_target_that_stops_by_itself_is_not_restarted() {
    let Sampled { ran, requests, .. } = sample(|request, pauses| match (request, pauses) {
        ("c", 3) => Some(packet("T05")),
        _ => Some(sound_answer(request)),
    });
    ran.ends(0, "the guest has stopped by itself");
    let requests = Vec::from_iter(requests.iter());
    assert_eq!(requests.iter().filter(|it| *it == "c").count(), 4);
    assert_eq!(requests.last().unwrap(), "c");
}

/// It lists no thread, prints, shortens runs, has its own names for registers and no value for one,
/// gives little memory at a time, and leaves the CPU as it is when a debugger detaches.
#[test]
fn a_probe_gives_stacks_and_its_target_runs_on() {
    const CALL_NEXT: u32 = 0x1000_00ef;
    const GROW: u32 = 0xff01_0113;
    const SAVE_LINK: u32 = 0x0011_3423;
    const LOOP: u32 = 0x0000_006f;
    const DESCRIPTION: &str = "l<target><architecture>riscv:rv64</architecture>\
        <reg name='x1' bitsize='64'/><reg name='X2' bitsize='64'/><reg name='x8' bitsize='64'/>\
        <reg name='PC' bitsize='64' regnum='32'/></target>";
    let folder = tempfile::tempdir().unwrap();
    let code = [&[CALL_NEXT][..], &[GROW, SAVE_LINK, LOOP], &[0, 0, 0x104, 0]]
        .map(|words| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())));
    let elf = program(folder.path(), Arch::Riscv64, &code.each_ref().map(|code| &code[..]));
    let memory = std::fs::read(&elf).unwrap();
    let flags = format!("--timeout 1.5 --elf {}", elf.display());
    let Sampled { ran, requests, folder: results } = sample_with(&flags, move |request, pauses| {
        let word = |value: u64| digits(&value.to_le_bytes());
        let reply = match request {
            "c" => return Some(packet(&format!("O{}", digits(b"resumed\n")))),
            "?" | "\x03" => "S02".into(),
            "qfThreadInfo" => "l".into(),
            "QStartNoAckMode" | "D" => "OK".into(),
            // Every other time, the stack pointer is outside the file.
            "g" => word(0) + &word(0x300 + u64::from(pauses % 2) * 0x1000) + &"x".repeat(16),
            "p20" => word(0x208),
            _ if request.starts_with("qSupported") => "PacketSize=200;QStartNoAckMode+".into(),
            _ if request.starts_with("qXfer") => DESCRIPTION.into(),
            _ if request.starts_with('m') => {
                let (start, len) = request[1..].split_once(',').unwrap();
                let [start, len] = [start, len].map(|it| usize::from_str_radix(it, 16).unwrap());
                digits(&memory[0x100..0x400][start - 0x100..][..len.min(24)])
            }
            _ => String::new(),
        };
        Some([&b"%oocd_keepalive:00#55"[..], &packet(&with_runs(&reply))].concat())
    });
    ran.ends(0, "saved");
    let requests = Vec::from_iter(requests.iter());
    assert_eq!(requests[requests.len() - 2..], ["c", "D"]);
    assert!(requests.iter().filter(|it| *it == "\x03").count() <= 60);
    let folded = perfmon("export {} --to folded -o -", &[&results.path().join("trace")]).ok().out;
    let stacks = Vec::from_iter(folded.lines().map(|line| line.rsplit_once(' ').unwrap().0));
    assert_eq!(stacks, ["[cut short];f2", "f1;f2"]);
}
