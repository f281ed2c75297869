//! Lua and Python, each with one lock around a state that all callers share.

use std::ffi::CString;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use pyo3::prelude::*;

use crate::http_server::{Server, body_of, request};
use crate::overlap::{Arrivals, CALLS, alone, overlap};

#[test]
fn lua_waits_inside_a_shared_state() {
    alone(|| {
        let (lua, (near, mut far)) = (mlua::Lua::new(), UnixStream::pair().unwrap());
        let next_byte = move |_: &mlua::Lua, ()| {
            let mut byte = [0];
            (&near).read_exact(&mut byte).map(|()| byte[0]).map_err(mlua::Error::external)
        };
        lua.globals().set("next_byte", lua.create_function(next_byte).unwrap()).unwrap();
        let arrivals = Arrivals::default();
        let all = arrivals.clone();
        let call = move |index| {
            arrivals.note();
            lua.load(format!("own = {index}; local one = next_byte(); return own * one"))
                .eval()
                .unwrap()
        };
        overlap(call, || {
            all.until_all();
            far.write_all(&[1; CALLS]).unwrap();
        });
    });
}

#[test]
fn rust_and_python_release_the_gil_around_their_calls() {
    alone(|| {
        let server = Server::plain();
        let port = server.port();
        let from_rust = move |index| {
            let (mut stream, mut answer) =
                (TcpStream::connect(("127.0.0.1", port)).unwrap(), vec![]);
            stream.write_all(request(index).as_bytes()).unwrap();
            stream.read_to_end(&mut answer).unwrap();
            body_of(&answer)
        };
        let source = format!(
            "import socket, threading\n\
             own = threading.local()\n\
             def fetch(request):\n\
             \town.request = request\n\
             \twith socket.socket() as stream:\n\
             \t\tstream.connect(('127.0.0.1', {port}))\n\
             \t\tstream.sendall(request.encode())\n\
             \t\tanswer = stream.recv(1000, socket.MSG_WAITALL)\n\
             \tassert own.request == request\n\
             \treturn int(answer.split()[-1])\n"
        );
        let fetch = std::sync::Arc::new(Python::attach(|python| {
            let module = PyModule::from_code(python, &CString::new(source).unwrap(), c"a.py", c"a");
            module.unwrap().getattr("fetch").unwrap().unbind()
        }));
        let call = move |index: usize| {
            Python::attach(|python| match index % 2 {
                0 => python.detach(|| from_rust(index)),
                _ => fetch.call1(python, (request(index),)).unwrap().extract(python).unwrap(),
            })
        };
        overlap(call, || server.answer_together(CALLS));
    });
}
