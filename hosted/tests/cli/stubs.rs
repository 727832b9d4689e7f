//! `perfmon sample` against stubs that misbehave.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::sync::mpsc::{Receiver, channel};

use crate::support::{Ran, perfmon, records, report};

const DESCRIPTION: &str = r#"l<target><architecture>aarch64</architecture>
    <reg name="sp" bitsize="64"/><reg name="pc" bitsize="64"/><reg name="cpsr" bitsize="32"/></target>"#;

fn packet(body: &str) -> Vec<u8> {
    format!("+${body}#{:02x}", body.bytes().fold(0, u8::wrapping_add)).into()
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
            [3] => "\x03".into(),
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
    let (folder, (seen, requests)) = (tempfile::tempdir().unwrap(), channel());
    let (socket, trace) = (folder.path().join("gdb"), folder.path().join("trace"));
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || serve(listener.accept().unwrap().0, answer, &seen));
    Sampled {
        ran: perfmon("sample --method pause --timeout 60 --gdb {} -o {}", &[&socket, &trace]),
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
    assert!(perfmon("report {}", &[&trace]).ok().out.contains("shares follow the emulator's time"));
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
    assert_eq!(requests.iter().last().unwrap(), "D");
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
