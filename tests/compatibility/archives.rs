//! The archives of stored format 1, which the scripts in `stores/` wrote.

use crate::support::{TestDeployment, expect_array, expect_string, format_output};

/// A home with a closed run, an external run and a draft.
pub const BASIC_HOME: &str = "1.tar.gz";

/// A home that uses the other stored features, and `inputs/`, the files that it was made from.
pub const FEATURE_HOME: &str = "1-features.tar.gz";

/// `bundles/<experiment name>/<run id>-bundle/`, exported from the two homes.
pub const BUNDLES: &str = "1-bundles.tar.gz";

/// An experiment's name, which is unique in each archived home, and its ids.
pub struct Experiment {
    pub name: String,
    pub id: String,
    pub run_id: Option<String>,
}

/// Unpacks archives into a new deployment's directory, then starts its service.
pub fn start_from_archives(archive_names: &[&str]) -> TestDeployment {
    let mut deployment = TestDeployment::new_stopped();
    for archive_name in archive_names {
        let archive_path = format!("{}/tests/stores/{archive_name}", env!("CARGO_MANIFEST_DIR"));
        let mut command = deployment.create_command("tar");
        command.args(["--no-same-owner", "-xzf", &archive_path]);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", format_output(&output));
    }

    // The service lists the agent programs that it finds, so hide those that the user installed.
    deployment.service_environment = vec![
        ("PATH".into(), "/usr/bin:/bin".into()),
        (
            "HOME".into(),
            deployment.get_path("user").into_string().unwrap(),
        ),
    ];
    deployment.start_service();
    deployment
}

pub fn list_experiments(deployment: &TestDeployment) -> Vec<Experiment> {
    expect_array(&deployment.run_cli(&["list"])["rows"])
        .iter()
        .map(|row| Experiment {
            name: expect_string(&row["name"]),
            id: expect_string(&row["experimentId"]),
            run_id: row["runId"].as_str().map(str::to_owned),
        })
        .collect()
}
