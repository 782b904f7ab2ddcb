//! Containers on a Docker engine.

use std::collections::HashMap;

use bollard::{
    container::LogOutput,
    errors::Error as DockerError,
    exec::{StartExecOptions, StartExecResults},
    models::{ContainerCreateBody, ExecConfig},
    query_parameters as query,
};
use dsh_eval_core::{
    error::{Error, Result},
    model::stream::Stream,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{io::AsyncWriteExt, sync::OnceCell, task::JoinSet};
use tokio_stream::StreamExt;

use crate::engine::{
    ContainerInfo, CreateRequest, Engine, IDLE_SCRIPT, OWNER_LABEL, Pipes, RETAINED_LABEL,
    create_engine_error, list_writable_directories,
};

const MAX_PROCESSES: u32 = 4096;
/// The first process reaps the others. It runs while the service holds its stdin open, so a crash
/// of the service ends the container.
const RUN_WHILE_STDIN_OPEN: &str = "until cat >/dev/null; do :; done";

pub(crate) struct Docker {
    /// Connected on first use.
    client: OnceCell<bollard::Docker>,
    /// One task for each container, which holds its stdin open.
    attachments: Mutex<JoinSet<()>>,
}

fn convert_docker_error(error: DockerError) -> Error {
    match error {
        DockerError::DockerResponseServerError { message, .. }
        | DockerError::DockerStreamError { error: message } => {
            create_engine_error(format!("Docker says: {message}"))
        }
        // The other messages name the socket's path.
        _ => create_engine_error("the Docker engine does not answer"),
    }
}

fn has_status(error: &DockerError, codes: &[u16]) -> bool {
    match error {
        DockerError::DockerResponseServerError { status_code, .. } => codes.contains(status_code),
        _ => false,
    }
}

impl Docker {
    pub fn new() -> anyhow::Result<Self> {
        let is_socket = std::env::var("DOCKER_HOST")
            .ok()
            .is_none_or(|host| host.starts_with("unix://"));
        anyhow::ensure!(
            is_socket,
            "DOCKER_HOST must be a Unix socket, since cells could reach an engine on the network"
        );
        Ok(Self {
            client: OnceCell::new(),
            attachments: Mutex::default(),
        })
    }

    async fn get_client(&self) -> Result<&bollard::Docker> {
        self.client
            .get_or_try_init(async || {
                bollard::Docker::connect_with_defaults()?
                    .negotiate_version()
                    .await
            })
            .await
            .map_err(convert_docker_error)
    }

    async fn run_command(
        &self,
        name: &str,
        user: Option<&str>,
        argv: Vec<String>,
        mut pipes: Pipes,
    ) -> Result<i32> {
        let client = self.get_client().await?;
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            cmd: Some(argv),
            user: user.map(str::to_owned),
            ..Default::default()
        };
        let id = client
            .create_exec(name, config)
            .await
            .map_err(convert_docker_error)?
            .id;
        let StartExecResults::Attached {
            mut output,
            mut input,
        } = client
            .start_exec(&id, None::<StartExecOptions>)
            .await
            .map_err(convert_docker_error)?
        else {
            return Err(create_engine_error("Docker did not attach to the command"));
        };
        // A program may end without reading its input.
        let write_input = async {
            while let Some(bytes) = pipes.input.recv().await {
                input.write_all(&bytes).await?;
            }
            input.shutdown().await
        };
        let forward_output = async {
            while let Some(chunk) = output.try_next().await.map_err(convert_docker_error)? {
                let stream = if matches!(chunk, LogOutput::StdErr { .. }) {
                    Stream::Stderr
                } else {
                    Stream::Stdout
                };
                let _ = pipes.output.send((stream, chunk.into_bytes())).await;
            }
            Ok::<_, Error>(())
        };
        tokio::select! {
            result = forward_output => result?,
            () = async {
                let _ = write_input.await;
                std::future::pending().await
            } => {}
        }
        loop {
            let response = client
                .inspect_exec(&id)
                .await
                .map_err(convert_docker_error)?;
            match response
                .exit_code
                .filter(|_| response.running != Some(true))
            {
                Some(code) => return Ok(code as i32),
                None => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
            }
        }
    }
}

#[async_trait::async_trait]
impl Engine for Docker {
    /// Keys would be visible in `docker inspect`.
    fn injects_keys(&self) -> bool {
        false
    }

    async fn resolve_digest(&self, image: &str) -> Result<Option<String>> {
        let client = self.get_client().await?;
        let inspect = || client.inspect_image(image, None::<query::InspectImageOptions>);
        if inspect()
            .await
            .is_err_and(|error| has_status(&error, &[404]))
        {
            // Without a tag, every tag would be pulled.
            let tag = (!image.rsplit('/').next().unwrap_or_default().contains(':'))
                .then(|| "latest".to_owned());
            let options = query::CreateImageOptions {
                from_image: Some(image.into()),
                tag,
                ..Default::default()
            };
            let mut pull = std::pin::pin!(client.create_image(Some(options), None, None));
            while pull
                .try_next()
                .await
                .map_err(convert_docker_error)?
                .is_some()
            {}
        }
        Ok(inspect().await.map_err(convert_docker_error)?.id)
    }

    async fn create_container(
        &self,
        CreateRequest {
            name, labels, unit, ..
        }: &CreateRequest<'_>,
    ) -> Result<String> {
        let client = self.get_client().await?;
        let is_stdin_attached = !labels.contains_key(RETAINED_LABEL);
        let mounts = list_writable_directories(unit).map(|directory| {
json!({"Type": "volume", "Target": directory, "VolumeOptions": {"NoCopy": true}})
});
        let entry_script = if is_stdin_attached {
            RUN_WHILE_STDIN_OPEN
        } else {
            IDLE_SCRIPT
        };
        let body: ContainerCreateBody = serde_json::from_value(json!({
            "Image": unit.digest,
            "Entrypoint": ["/bin/sh", "-c", entry_script],
            "User": unit.user,
            "Labels": labels,
            "WorkingDir": "/",
            "OpenStdin": is_stdin_attached,
            "StdinOnce": is_stdin_attached,
            "AttachStdin": is_stdin_attached,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                "AutoRemove": is_stdin_attached,
                "Init": false,
                "NetworkMode": unit.network,
                "ReadonlyRootfs": true,
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges"],
                "Mounts": mounts,
                "NanoCpus": (unit.cpus * 1e9) as u64,
                "Memory": unit.memory_bytes,
                "MemorySwap": unit.memory_bytes,
                "PidsLimit": MAX_PROCESSES,
                "LogConfig": {"Type": "none"},
            },
        }))?;
        client
            .create_container(
                Some(query::CreateContainerOptions {
                    name: Some((*name).into()),
                    ..Default::default()
                }),
                body,
            )
            .await
            .map_err(convert_docker_error)?;
        if is_stdin_attached {
            let options = query::AttachContainerOptions {
                stdin: true,
                stdout: true,
                stream: true,
                ..Default::default()
            };
            let mut attachment = client
                .attach_container(name, Some(options))
                .await
                .map_err(convert_docker_error)?;
            let mut attachments = self.attachments.lock();
            while attachments.try_join_next().is_some() {}
            attachments.spawn(async move {
                while attachment.output.next().await.is_some() {}
                drop(attachment.input);
            });
        }
        client
            .start_container(name, None)
            .await
            .map_err(convert_docker_error)?;
        // A new volume belongs to root, and the image's user may be another.
        let chmod_command = ["chmod", "777"]
            .into_iter()
            .chain(list_writable_directories(unit))
            .map(str::to_owned)
            .collect();
        match self
            .run_command(name, Some("0"), chmod_command, Pipes::new_closed())
            .await?
        {
            0 => Ok(unit.digest.clone()),
            _ => Err(create_engine_error("the image has no working chmod")),
        }
    }

    async fn exec_command(&self, name: &str, argv: Vec<String>, pipes: Pipes) -> Result<i32> {
        self.run_command(name, None, argv, pipes).await
    }

    async fn require_running(&self, name: &str) -> Result<()> {
        // The engine may still report a just-killed container as running, but no command starts in
        // it.
        match self
            .run_command(
                name,
                None,
                vec!["/bin/sh".into(), "-c".into(), ":".into()],
                Pipes::new_closed(),
            )
            .await
        {
            Ok(0) => Ok(()),
            Ok(_) => Err(create_engine_error("the container was stopped")),
            Err(cause) => Err(create_engine_error(format!(
                "the container is gone ({cause})"
            ))),
        }
    }

    async fn remove_container(&self, name: &str) -> Result<()> {
        let options = query::RemoveContainerOptions {
            force: true,
            v: true,
            ..Default::default()
        };
        match self
            .get_client()
            .await?
            .remove_container(name, Some(options))
            .await
        {
            // 409: it is removing itself.
            Err(error) if has_status(&error, &[404, 409]) => Ok(()),
            result => Ok(result.map_err(convert_docker_error)?),
        }
    }

    async fn list_containers(&self, owner: &str) -> Result<Vec<ContainerInfo>> {
        let filters = Some(HashMap::from([(
            "label".to_owned(),
            vec![format!("{OWNER_LABEL}={owner}")],
        )]));
        let response = self
            .get_client()
            .await?
            .list_containers(Some(query::ListContainersOptions {
                all: true,
                filters,
                ..Default::default()
            }))
            .await
            .map_err(convert_docker_error)?;
        let containers = response.into_iter().filter_map(|container| {
            Some(ContainerInfo {
                name: container.names?.first()?.trim_start_matches('/').into(),
                labels: container.labels?.into_iter().collect(),
            })
        });
        Ok(containers.collect())
    }
}
