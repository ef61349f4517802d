//! The options that select the account whose policy is evaluated.

#[derive(clap::Args)]
pub struct AccountArgs {
    /// For this account, with its groups
    #[arg(long, value_name = "NAME")]
    pub as_user: Option<String>,
    /// For a member of this group; may be repeated
    #[arg(long, value_name = "NAME")]
    pub as_group: Vec<String>,
}
