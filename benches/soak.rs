//! Keeps 1,000 hosts connected to a gateway while the service is killed and restarted 100 times.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::{
    clients::{HttpClient, format_session_id},
    measurement::read_memory_mebibytes,
    support::{TestDeployment, process::Server, send_http_request, wait_until},
};

const HOST_COUNT: usize = 1000;
/// This many hosts never read their event stream.
const UNRESPONSIVE_HOST_COUNT: usize = 10;
const RESTART_COUNT: usize = 100;
/// Resource usage after this many restarts is the baseline of the leak check.
const WARM_UP_RESTART_COUNT: usize = RESTART_COUNT / 5;
const NOTIFICATION_TIMEOUT: Duration = Duration::from_secs(30);

pub fn run_soak_test() {
    let mut file_limit = getrlimit(Resource::Nofile);
    file_limit.current = file_limit.maximum;
    setrlimit(Resource::Nofile, file_limit).unwrap();

    let mut deployment = TestDeployment::new();
    let gateway = ObservedGateway::new(&deployment);
    let initial_descriptor_count = gateway.count_descriptors();
    let mut streams: Vec<_> = (0..HOST_COUNT)
        .map(|index| gateway.connect_host(index))
        .collect();

    let mut max_latency = Duration::ZERO;
    let mut baseline_usage = None;
    for restart_count in 1..=RESTART_COUNT {
        for is_serving in [false, true] {
            let reading_streams = &mut streams[UNRESPONSIVE_HOST_COUNT..];
            reading_streams.iter_mut().for_each(discard_pending_events);

            let start_time = Instant::now();
            if is_serving {
                deployment.start_service();
            } else {
                deployment.kill_service();
            }
            reading_streams.iter_mut().for_each(wait_for_notification);
            gateway.wait_for_readiness(is_serving, start_time + NOTIFICATION_TIMEOUT);
            max_latency = max_latency.max(start_time.elapsed());
            assert_eq!(gateway.are_tools_listed(restart_count), is_serving);
        }
        if restart_count == WARM_UP_RESTART_COUNT {
            baseline_usage = Some(gateway.measure_usage(restart_count));
        }
    }

    let final_usage = gateway.measure_usage(RESTART_COUNT);
    assert!((0..HOST_COUNT).all(|index| gateway.are_tools_listed(index)));
    assert_no_leak(&baseline_usage.unwrap(), &final_usage);

    drop(streams);
    wait_until("the connections are closed", || {
        gateway.count_descriptors() <= initial_descriptor_count + 5
    });
    println!(
        "the slowest change reached all {} reading hosts in {} ms",
        HOST_COUNT - UNRESPONSIVE_HOST_COUNT,
        max_latency.as_millis()
    );
}

#[derive(Debug)]
struct ResourceUsage {
    resident_mebibytes: f64,
    descriptor_count: usize,
    task_count: u32,
}

/// A gateway process, and a client of its endpoints.
struct ObservedGateway {
    server: Server,
    client: HttpClient,
    token: String,
}

impl ObservedGateway {
    fn new(deployment: &TestDeployment) -> Self {
        let token = deployment.read_token("agent");
        Self {
            server: deployment.start_gateway(),
            client: HttpClient::new(&token),
            token,
        }
    }

    fn are_tools_listed(&self, host_index: usize) -> bool {
        self.client.are_tools_listed(&self.server.url, host_index)
    }

    /// Creates the host's session, and opens its event stream.
    fn connect_host(&self, host_index: usize) -> TcpStream {
        assert!(self.are_tools_listed(host_index));
        let mut stream = TcpStream::connect(self.server.url.trim_start_matches("http://")).unwrap();
        let request = format!(
            "GET /mcp HTTP/1.1\r\n\
             host: localhost\r\n\
             authorization: Bearer {}\r\n\
             accept: text/event-stream\r\n\
             mcp-session-id: {}\r\n\r\n",
            self.token,
            format_session_id(host_index)
        );
        stream.write_all(request.as_bytes()).unwrap();
        stream.set_read_timeout(Some(NOTIFICATION_TIMEOUT)).unwrap();
        stream
    }

    fn wait_for_readiness(&self, is_ready: bool, deadline: Instant) {
        let expected_status = if is_ready { 200 } else { 503 };
        let url = format!("{}/readyz", self.server.url);
        while send_http_request(&url, &[], None).status != expected_status {
            assert!(
                Instant::now() < deadline,
                "/readyz did not return {expected_status} in time"
            );
        }
    }

    fn count_descriptors(&self) -> usize {
        let directory = format!("/proc/{}/fd", self.server.child.id());
        fs::read_dir(directory).unwrap().count()
    }

    /// Waits for the gateway to become idle, then prints and returns its resource usage.
    fn measure_usage(&self, restart_count: usize) -> ResourceUsage {
        thread::sleep(Duration::from_secs(1));
        let resident_mebibytes = read_memory_mebibytes(self.server.child.id(), "VmRSS");
        let descriptor_count = self.count_descriptors();
        let metrics = self
            .client
            .get_text(&format!("{}/metrics", self.server.url));
        let task_count = metrics
            .lines()
            .find_map(|line| line.strip_prefix("dsh_eval_tasks ")?.parse().ok())
            .unwrap();

        println!(
            "after {restart_count} restarts: {resident_mebibytes:.0} MiB, \
             {descriptor_count} descriptors, {task_count} tasks"
        );
        ResourceUsage {
            resident_mebibytes,
            descriptor_count,
            task_count,
        }
    }
}

fn assert_no_leak(baseline: &ResourceUsage, actual: &ResourceUsage) {
    assert!(
        actual.resident_mebibytes < baseline.resident_mebibytes * 1.25
            && actual.descriptor_count <= baseline.descriptor_count + 2
            && actual.task_count <= baseline.task_count + 10,
        "the gateway's resource usage grew from {baseline:?} to {actual:?}"
    );
}

fn discard_pending_events(stream: &mut TcpStream) {
    stream.set_nonblocking(true).unwrap();
    while stream.read(&mut [0; 4096]).is_ok_and(|length| length > 0) {}
    stream.set_nonblocking(false).unwrap();
}

fn wait_for_notification(stream: &mut TcpStream) {
    let mut received = Vec::new();
    while !String::from_utf8_lossy(&received).contains("list_changed") {
        let mut buffer = [0; 1024];
        let length = stream
            .read(&mut buffer)
            .expect("a host received no list_changed notification");
        assert!(length > 0, "the gateway closed a host's event stream");
        received.extend(&buffer[..length]);
    }
}
