//! Splits a configuration by host. The client tries hosts in turn itself, but waits for ever on one
//! that accepts the connection and says nothing.

use std::hash::{BuildHasher, RandomState};

use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts};

/// One configuration for each host, in the order to try them. Never empty.
pub(super) fn split_by_host(config: &Config) -> Vec<Config> {
    let (hosts, addresses, ports) =
        (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
    let count = hosts.len().max(addresses.len());
    let lists_agree = [0, count].contains(&hosts.len())
        && [0, count].contains(&addresses.len())
        && [0, 1, count].contains(&ports.len());
    // The client explains lists that do not agree.
    if count <= 1 || !lists_agree {
        return vec![config.clone()];
    }
    let mut indices: Vec<usize> = (0..count).collect();
    if config.get_load_balance_hosts() == LoadBalanceHosts::Random {
        let random = RandomState::new();
        indices.sort_by_key(|index| random.hash_one(index));
    }
    let only = |index: usize| {
        let mut one = copy_without_hosts(config);
        match hosts.get(index) {
            Some(Host::Tcp(name)) => _ = one.host(name),
            #[cfg(unix)]
            Some(Host::Unix(path)) => _ = one.host_path(path),
            None => {}
        }
        addresses.get(index).map(|&address| one.hostaddr(address));
        ports.get(index).or(ports.first()).map(|&port| one.port(port));
        one
    };
    indices.into_iter().map(only).collect()
}

/// `Config` cannot forget a host, so everything else is copied.
fn copy_without_hosts(config: &Config) -> Config {
    let mut copy = Config::new();
    copy.ssl_mode(config.get_ssl_mode())
        .ssl_negotiation(config.get_ssl_negotiation())
        .channel_binding(config.get_channel_binding())
        .target_session_attrs(config.get_target_session_attrs())
        .load_balance_hosts(config.get_load_balance_hosts())
        .keepalives(config.get_keepalives())
        .keepalives_idle(config.get_keepalives_idle());
    config.get_user().map(|user| copy.user(user));
    config.get_password().map(|password| copy.password(password));
    config.get_dbname().map(|name| copy.dbname(name));
    config.get_options().map(|options| copy.options(options));
    config.get_application_name().map(|name| copy.application_name(name));
    config.get_connect_timeout().map(|&timeout| copy.connect_timeout(timeout));
    config.get_tcp_user_timeout().map(|&timeout| copy.tcp_user_timeout(timeout));
    config.get_keepalives_interval().map(|interval| copy.keepalives_interval(interval));
    config.get_keepalives_retries().map(|retries| copy.keepalives_retries(retries));
    copy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_keeps_its_address_its_port_and_every_other_option() {
        let rest = "user=u password=p dbname=d options=o application_name=n sslmode=require \
                    sslnegotiation=direct channel_binding=require target_session_attrs=read-write \
                    connect_timeout=1 tcp_user_timeout=2 keepalives=0 keepalives_idle=3 \
                    keepalives_interval=4 keepalives_retries=5";
        let parse = |hosts| format!("{hosts} {rest}").parse::<Config>().unwrap();
        let cases: [(&str, &[&str]); 4] = [
            ("host=a,/b port=1,2", &["host=a port=1", "host=/b port=2"]),
            ("host=a,b port=1", &["host=a port=1", "host=b port=1"]),
            ("host=a,b hostaddr=::1,::2", &["host=a hostaddr=::1", "host=b hostaddr=::2"]),
            ("host=a,b port=1,2,3", &["host=a,b port=1,2,3"]),
        ];
        for (all, each) in cases {
            assert_eq!(
                split_by_host(&parse(all)),
                each.iter().copied().map(parse).collect::<Vec<_>>()
            );
        }
    }
}
