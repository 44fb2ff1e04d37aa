use std::borrow::Cow;

use crate::wire::{Reader, Writer};
use crate::{Result, Values};

/// A thing that has config.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entity<'a> {
    /// `broker`, `topic`, `client`, `user`, `user-client` or `ip`.
    pub kind: Cow<'a, str>,
    /// The broker id, topic, client id, user or address. Empty is the default for all of its kind.
    pub name: Cow<'a, str>,
    /// The client id of a `user-client`, whose name is the user.
    pub client: Cow<'a, str>,
}

/// A request that has passed validation, and has not been carried out yet. It holds no secret.
#[derive(Clone, Debug, Default)]
pub struct Change<'a> {
    /// `alter-config`, `create-topic`, `auto-create-topic`, `grow-topic` or `delete-topic`.
    pub action: Cow<'a, str>,
    /// What would change.
    pub entity: Entity<'a>,
    /// Who asks, such as `User:ana`.
    pub principal: Cow<'a, str>,
    /// Empty when a topic is created.
    pub before: EntityState<'a>,
    /// Empty when a topic is deleted.
    pub after: EntityState<'a>,
    /// The handler's own, as they apply to the broker.
    pub settings: Values<'a>,
}

/// An entity on one side of a [`Change`].
#[derive(Clone, Debug, Default)]
pub struct EntityState<'a> {
    /// The keys that are set on the entity itself.
    pub config: Values<'a>,
    /// Every key of the entity, with what it inherits.
    pub effective: Values<'a>,
    /// Set when a topic is created, grown or deleted.
    pub partitions: i32,
    /// Set when `partitions` is.
    pub replication_factor: i32,
}

/// A handler's answer to a [`Change`]. The default allows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Refuses the change, with the message that the client gets.
    pub deny: Option<String>,
    /// Are logged, and shown by Klamm's own tools.
    pub warnings: Vec<String>,
    /// Keys to set in the new config, which is then validated again.
    pub set: Vec<(String, String)>,
    /// Keys to take out of it.
    pub unset: Vec<String>,
}

/// What is stored for an entity.
#[derive(Clone, Debug, Default)]
pub struct EntityConfig<'a> {
    /// Whose config it is.
    pub entity: Entity<'a>,
    /// The keys that are set on the entity itself: none once the last is removed, or the topic deleted.
    pub config: Values<'a>,
    /// The handler's own, as they apply to the broker.
    pub settings: Values<'a>,
}

impl<'a> Entity<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self> {
        let r = &mut r.frame()?;
        Ok(Entity {
            kind: r.string()?,
            name: r.string()?,
            client: r.string()?,
        })
    }
}

impl<'a> EntityState<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self> {
        let r = &mut r.frame()?;
        Ok(EntityState {
            config: Values::read(r)?,
            effective: Values::read(r)?,
            partitions: r.i32()?,
            replication_factor: r.i32()?,
        })
    }
}

impl<'a> Change<'a> {
    pub(crate) fn read(r: &mut Reader<'a>) -> Result<Self> {
        Ok(Change {
            action: r.string()?,
            entity: Entity::read(r)?,
            principal: r.string()?,
            before: EntityState::read(r)?,
            after: EntityState::read(r)?,
            settings: Values::read(r)?,
        })
    }
}

impl<'a> EntityConfig<'a> {
    pub(crate) fn read(r: &mut Reader<'a>) -> Result<Self> {
        Ok(EntityConfig {
            entity: Entity::read(r)?,
            config: Values::read(r)?,
            settings: Values::read(r)?,
        })
    }
}

impl Verdict {
    pub(crate) fn write(&self, w: &mut Writer) {
        w.frame(|w| {
            w.string(match self.deny.as_deref() {
                None => "",
                Some("") => "denied", // On the wire an empty message allows the change.
                Some(message) => message,
            });
            w.list(&self.warnings, |warning, w| w.string(warning));
            w.list(&self.set, |(key, value), w| {
                w.string(key);
                w.string(value);
            });
            w.list(&self.unset, |key, w| w.string(key));
        });
    }
}
